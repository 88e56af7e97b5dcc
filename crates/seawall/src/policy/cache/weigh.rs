//! Estimates the memory of any serde type, by a serializer that counts and writes nothing.
//!
//! serde shows the true size of a field, but of a collection's elements only their shape. So each
//! value gives both what it owns on the heap and a guess at its own `size_of`, and a collection adds
//! room for its elements by the largest guess.

use std::{any::type_name, fmt::Error};

use serde::{Serialize, Serializer, ser};

const POINTER: usize = size_of::<usize>();
/// The `size_of` a `String`, a `Vec` or a `BTreeMap`.
const COLLECTION: usize = 3 * POINTER;
/// An enum shows only one variant. It is taken to be as large as a `serde_json::Value` at least.
const ENUM: usize = 4 * POINTER;
/// Allocators round each block up to a multiple of this.
const ALIGNMENT: usize = 16;
/// A node of a B-tree has room for this many entries, however few it holds.
const NODE_ENTRIES: usize = 11;

/// The bytes that a value owns on the heap.
pub(super) fn heap_size<T: Serialize>(value: &T) -> usize {
    Size::of_field(value).heap
}

/// Whether it is `None`, or a pointer to that.
pub(super) fn is_none<T: Serialize>(value: &T) -> bool {
    value.serialize(Scale { opens: false }).is_ok_and(|size| size.shape == Shape::None)
}

#[derive(Clone, Copy, Default)]
struct Size {
    inline: usize,
    heap: usize,
    shape: Shape,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Shape {
    None,
    /// A struct or a tuple, whose `inline` is the sum of its fields' true sizes.
    Fields,
    /// Anything else, which may be one variant of an untagged enum.
    #[default]
    Bare,
}

impl Size {
    fn bare(inline: usize, heap: usize) -> Self {
        Self { inline, heap: heap.next_multiple_of(ALIGNMENT), shape: Shape::Bare }
    }

    /// What cannot be serialized counts for nothing, as a skipped field does.
    fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        value.serialize(Scale { opens: true }).unwrap_or_default()
    }

    /// For a value whose true size is at hand. If that is a pointer's and it shows more, it is boxed.
    fn of_field<T: Serialize + ?Sized>(value: &T) -> Self {
        let (size, inline) = (Self::of(value), size_of_val(value));
        // An `Arc` has two counts beside its value.
        let boxed =
            if inline == POINTER && size.inline > POINTER { size.inline + 2 * POINTER } else { 0 };
        Self { inline, heap: size.heap + boxed, shape: Shape::Fields }
    }

    /// For an element of a collection, which serde is given by reference.
    fn of_element<T: Serialize + ?Sized>(value: &T) -> Self {
        let size = Self::of(value);
        // Only the primitive types have no path, and only they are surely as small as they look.
        let may_be_enum = size.shape != Shape::Fields && type_name::<T>().contains(':');
        Self { inline: size.inline.max(if may_be_enum { ENUM } else { 0 }), ..size }
    }
}

#[derive(Clone, Copy)]
struct Scale {
    /// Whether it looks inside a value, or only at its outermost shape.
    opens: bool,
}

impl Scale {
    fn open<T>(self, parts: T) -> Result<T, Error> {
        if self.opens { Ok(parts) } else { Err(Error) }
    }

    fn wrapper<T: Serialize + ?Sized>(self, tag: usize, value: &T) -> Result<Size, Error> {
        let mut fields = self.open(Fields::tagged(tag))?;
        fields.add(value)?;
        Ok(fields.0)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),+) => {$(
        fn $method(self, _: $type) -> Result<Size, Error> {
            Ok(Size::bare(size_of::<$type>(), 0))
        }
    )+};
}

impl Serializer for Scale {
    type Ok = Size;
    type Error = Error;
    type SerializeSeq = Sequence;
    type SerializeTuple = Fields;
    type SerializeTupleStruct = Fields;
    type SerializeTupleVariant = Fields;
    type SerializeMap = Map;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Fields;

    scalars!(serialize_bool: bool, serialize_char: char, serialize_f32: f32, serialize_f64: f64);
    scalars!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    scalars!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    scalars!(serialize_i128: i128, serialize_u128: u128);

    /// The compact form is the nearer to what is in memory.
    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_str(self, text: &str) -> Result<Size, Error> {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Size, Error> {
        Ok(Size::bare(COLLECTION, bytes.len()))
    }

    fn serialize_none(self) -> Result<Size, Error> {
        Ok(Size { shape: Shape::None, ..Size::default() })
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Size, Error> {
        self.wrapper(align_of_val(value), value)
    }

    fn serialize_unit(self) -> Result<Size, Error> {
        Ok(Size::default())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<Size, Error> {
        Ok(Size::default())
    }

    fn serialize_unit_variant(self, _: &str, _: u32, _: &str) -> Result<Size, Error> {
        Ok(Size::bare(1, 0))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<Size, Error> {
        self.wrapper(0, value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        value: &T,
    ) -> Result<Size, Error> {
        self.wrapper(POINTER, value).map(|size| Size { shape: Shape::Bare, ..size })
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Sequence, Error> {
        self.open(Sequence::default())
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<Size, Error> {
        let collection = type_name::<I>().split('<').next().unwrap_or_default();
        let mut sequence =
            self.open(Sequence { is_set: collection.ends_with("Set"), ..Sequence::default() })?;
        items.into_iter().for_each(|item| sequence.elements.add(&item));
        ser::SerializeSeq::end(sequence)
    }

    fn serialize_tuple(self, _: usize) -> Result<Fields, Error> {
        self.open(Fields::tagged(0))
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Fields, Error> {
        self.open(Fields::tagged(0))
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, _: &str, _: usize) -> Result<Fields, Error> {
        self.open(Fields::tagged(POINTER))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Map, Error> {
        self.open(Map::default())
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Fields, Error> {
        self.open(Fields::tagged(0))
    }

    fn serialize_struct_variant(self, _: &str, _: u32, _: &str, _: usize) -> Result<Fields, Error> {
        self.open(Fields::tagged(POINTER))
    }
}

/// The parts of a struct, a tuple or a variant.
struct Fields(Size);

impl Fields {
    fn tagged(tag: usize) -> Self {
        Self(Size { inline: tag, heap: 0, shape: Shape::Fields })
    }

    fn add<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        let field = Size::of_field(value);
        self.0.inline += field.inline;
        self.0.heap += field.heap;
        Ok(())
    }

    /// With the padding that its fields may need.
    fn padded(self) -> Size {
        let alignment = self.0.inline.next_power_of_two().min(POINTER);
        Size { inline: self.0.inline.next_multiple_of(alignment), ..self.0 }
    }
}

macro_rules! fields {
    ($($trait:ident::$method:ident($($name:ty)?)),+) => {$(
        impl ser::$trait for Fields {
            type Ok = Size;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<(), Error> {
                self.add(value)
            }

            $(
                /// A field that is left out when it is empty takes its room all the same.
                fn skip_field(&mut self, _: $name) -> Result<(), Error> {
                    self.0.inline += COLLECTION;
                    Ok(())
                }
            )?

            fn end(self) -> Result<Size, Error> {
                Ok(self.padded())
            }
        }
    )+};
}

fields!(
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(&'static str),
    SerializeStructVariant::serialize_field(&'static str)
);

/// Values of one type, each of which has as much room as the largest.
#[derive(Default)]
struct Elements {
    count: usize,
    largest: usize,
    heap: usize,
}

impl Elements {
    fn add<T: Serialize + ?Sized>(&mut self, value: &T) {
        let size = Size::of_element(value);
        self.count += 1;
        self.largest = self.largest.max(size.inline);
        self.heap += size.heap;
    }

    /// What they take in a hash table or a B-tree, either of which can be less than half full.
    fn in_table(&self) -> usize {
        let (nodes, links) = match self.count {
            0 => (0, 0),
            1..=NODE_ENTRIES => (1, 0),
            // The first split makes three nodes of one, and the upper has links to those below.
            _ => (3, (NODE_ENTRIES + 1) * POINTER),
        };
        let slots = (self.count * 7 / 3).max(nodes * NODE_ENTRIES);
        slots * (self.largest + 1) + links + self.heap
    }
}

#[derive(Default)]
struct Sequence {
    elements: Elements,
    is_set: bool,
}

impl ser::SerializeSeq for Sequence {
    type Ok = Size;
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.elements.add(value);
        Ok(())
    }

    fn end(self) -> Result<Size, Error> {
        let Elements { count, largest, heap } = self.elements;
        Ok(Size::bare(
            COLLECTION,
            if self.is_set { self.elements.in_table() } else { count * largest + heap },
        ))
    }
}

#[derive(Default)]
struct Map {
    keys: Elements,
    values: Elements,
}

impl ser::SerializeMap for Map {
    type Ok = Size;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.keys.add(key);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.values.add(value);
        Ok(())
    }

    fn end(self) -> Result<Size, Error> {
        Ok(Size::bare(COLLECTION, self.keys.in_table() + self.values.in_table()))
    }
}
