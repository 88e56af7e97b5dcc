//! Declaring a table of the config, and passing its keys to a builder.

/// One layer's keys.
pub(super) trait Table {
    /// The keys that differ and cannot change in a running layer.
    fn fixed_changes(&self, new: &Self) -> Vec<&'static str>;
}

/// Declares a [`Table`] whose keys are all optional: first those that can change in a running
/// layer, then those that cannot.
macro_rules! table {
    ($name:ident live { $($live:ident: $live_type:ty,)* } fixed { $($fixed:ident: $fixed_type:ty,)* }) => {
        #[derive(Clone, Default, PartialEq, serde::Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table")]
        pub(super) struct $name {
            $(pub(super) $live: Option<$live_type>,)*
            $(pub(super) $fixed: Option<$fixed_type>,)*
        }

        impl $crate::config::table::Table for $name {
            fn fixed_changes(&self, _new: &Self) -> Vec<&'static str> {
                let keys = [$((stringify!($fixed), self.$fixed != _new.$fixed)),*];
                keys.into_iter().filter_map(|(key, differs): (_, bool)| differs.then_some(key)).collect()
            }
        }
    };
}
pub(super) use table;

/// Gives a builder each of these keys that is present, through its method of the same name.
macro_rules! set {
    ($builder:expr, $table:expr => $($key:ident),+) => {{
        let mut builder = $builder;
        $(if let Some(value) = &$table.$key {
            builder = builder.$key($crate::config::units::Setting::get(value));
        })+
        builder
    }};
}
pub(super) use set;

/// Calls a builder's method that takes no argument, if its key is `true`.
pub(super) fn switch<B>(builder: B, key: Option<bool>, turn_on: impl FnOnce(B) -> B) -> B {
    if key == Some(true) { turn_on(builder) } else { builder }
}
