//! The impls that every policy has in the same form.

use seawall_core::ConfigError;

/// A layer, or a builder that can still fail to make one. A stack takes either.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a seawall layer or the builder of one",
    note = "to make a layer of a typed `Cache`, call `.by_key(|request| ..)` on it"
)]
pub trait IntoLayer {
    /// The layer that results.
    type Layer;

    /// Builds the layer unless it is built already. `slot` is its name in the stack.
    fn into_layer(self, slot: &str) -> Result<Self::Layer, ConfigError>;
}

/// Implements [`IntoLayer`] for a layer and for its builder.
macro_rules! into_layer {
    ($builder:ident => $layer:ident<$param:ident $(: $bound:path)?> $(, named by $rename:ident)?) => {
        impl<$param $(: $bound)?> $crate::util::IntoLayer for $builder<$param> {
            type Layer = $layer<$param>;

            fn into_layer(self, _slot: &str) -> Result<Self::Layer, seawall_core::ConfigError> {
                self$(.$rename(_slot))?.build()
            }
        }

        impl<$param $(: $bound)?> $crate::util::IntoLayer for $layer<$param> {
            type Layer = Self;

            fn into_layer(self, _slot: &str) -> Result<Self, seawall_core::ConfigError> {
                Ok(self)
            }
        }
    };
}
pub(crate) use into_layer;

/// Makes a policy a tower layer for plain services.
macro_rules! plain_layer {
    ($layer:ident<$param:ident $(: $bound:path)?>) => {
        impl<S, $param $(: $bound)?> tower_layer::Layer<S> for $layer<$param>
        where
            Self: seawall_core::policy::Policy,
        {
            type Service = <Self as seawall_core::policy::Policy>::Service<S, seawall_core::protocol::Plain>;

            fn layer(&self, inner: S) -> Self::Service {
                seawall_core::policy::Policy::apply(self, inner, Default::default())
            }
        }
    };
}
pub(crate) use plain_layer;

/// Implements `Admission` for a keyed policy that is a newtype of an `AdmissionLayer`.
macro_rules! admission_by_layer {
    ($layer:ident gives $permit:ty) => {
        impl<T, K: $crate::key::Extract<T>> seawall_core::admission::Admission<T> for $layer<K> {
            type Permit = $permit;

            #[inline]
            fn admit(&self, request: &T) -> seawall_core::admission::Decision<$permit> {
                seawall_core::admission::Admission::admit(&self.0, request)
            }

            #[inline]
            fn admit_subject(
                &self,
                request: &T,
                subject: impl FnOnce() -> Option<seawall_core::protocol::Subject>,
            ) -> seawall_core::admission::Decision<$permit> {
                seawall_core::admission::Admission::admit_subject(&self.0, request, subject)
            }

            fn add_route(&self, route: &str) {
                self.0.metrics().rejected.add_route(route);
            }
        }
    };
}
pub(crate) use admission_by_layer;
