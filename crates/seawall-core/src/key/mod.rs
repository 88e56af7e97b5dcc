//! What layers read from a request, and the bounded state that they keep per key.

mod digest;
mod id;
mod reader;
mod table;

pub(crate) use self::table::{Claim, KeyTable};
pub use self::{
    digest::{Digest, Digester, Reach},
    id::KeyId,
    reader::{Access, Facts, Global, Keyed, KeyedExt, PerRequest, ReadRequest, Reader, Reads},
};
