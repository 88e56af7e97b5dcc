//! How a layer finds each request's key.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use seawall_core::{
    Rejection, admission::Decision, check::BadSetting, opaque_debug, protocol::ServiceId,
};

use super::{Digest, Digester, KeyId, Services, function::Function, integer::Widening};

/// Marks a layer that treats all requests alike, and so fits a service of any request type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Global;

/// Marks a layer that reads requests of type `T`: for a key, a cost, a timeout or the like.
pub struct PerRequest<T> {
    /// The parts of the key.
    parts: Vec<Arc<WriteKey<T>>>,
    access: Vec<Function<T, Access>>,
    /// Give those parts of the key that a log may show.
    pub(crate) descriptions: Vec<fn(&T) -> Option<String>>,
    /// What takes the place of a part that a request lacks, where the layer wants that.
    pub(crate) stand_in: Option<Arc<WriteKey<T>>>,
    /// The same, if the user has said nothing that bears on it.
    pub(crate) usual_stand_in: Option<WriteKeyFn<T>>,
    /// Says for which requests the wrapped service is a part of the key.
    by_service: Option<fn(&T) -> bool>,
    services: Arc<Services>,
    service: ServiceId,
    info: KeyInfo,
}

opaque_debug!(PerRequest<T>);

type WriteKey<T> = dyn Fn(&T, &mut dyn Hasher) -> Option<()> + Send + Sync;
type WriteKeyFn<T> = fn(&T, &mut dyn Hasher) -> Option<()>;

/// What is known of a layer's keys, whatever the type of its requests.
#[derive(Clone, Debug, Default)]
pub struct KeyInfo {
    pub(crate) has_key: bool,
    /// The size of the key's type, if it comes from one closure of the user's.
    pub(crate) size: Option<usize>,
    naming: Naming,
    uses_stand_in: bool,
    /// A bad setting that was given along with a closure.
    pub(crate) fault: Option<BadSetting>,
}

/// What a layer needs to know a key by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    /// An id, which holds within the process.
    #[default]
    Local,
    /// A digest, which other instances agree on.
    Digest,
    /// A digest, and an id from which that can be had again.
    Shared,
}

/// Whether a layer applies to a request. Of several answers, the latest in this list holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// The layer decides.
    #[default]
    Limited,
    /// The request passes uncounted.
    Exempt,
    Denied,
}

/// What was read from one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestKey {
    pub(crate) id: Option<KeyId>,
    pub(crate) digest: Option<Digest>,
    pub(crate) access: Access,
}

impl RequestKey {
    /// Leaves the decision to the layer, unless the request is exempt or denied.
    #[inline]
    pub(crate) fn decide<P>(
        self,
        by_key: impl FnOnce(Option<KeyId>) -> Decision<P>,
    ) -> Decision<P> {
        match self.access {
            Access::Limited => by_key(self.id),
            Access::Exempt => Decision::Skip,
            Access::Denied => Rejection::Denied.into(),
        }
    }
}

impl<T> PerRequest<T> {
    fn read(&self, request: &T) -> RequestKey {
        let (id, digest) = if self.parts.is_empty() {
            (None, None)
        } else if self.info.naming != Naming::Local {
            let mut digester = Digester::of_key();
            let digest = self.write_key(request, &mut digester).then(|| digester.digest());
            (digest.filter(|_| self.info.naming == Naming::Shared).map(KeyId::of_shared), digest)
        } else {
            let mut hasher = Widening(KeyId::hasher());
            (self.write_key(request, &mut hasher).then(|| KeyId::finish(&hasher.0)), None)
        };
        let access = self.access.iter().map(|access| access(request)).max().unwrap_or_default();
        RequestKey { id, digest, access }
    }

    /// Adds a part to the key, by a closure that writes it to a hasher, which spares copying it
    /// out of the request. Requests for which it returns `None` are alike in this part.
    pub(crate) fn add_key(
        &mut self,
        write: impl Fn(&T, &mut dyn Hasher) -> Option<()> + Send + Sync + 'static,
    ) {
        self.parts.push(Arc::new(write));
        (self.info.has_key, self.info.size) = (true, None);
    }

    /// Gives each service that the layer wraps keys of its own for these requests.
    pub(crate) fn key_by_service_if(&mut self, applies: fn(&T) -> bool) {
        self.by_service = Some(applies);
        self.services = Arc::default();
    }

    /// Adds a closure that exempts or denies a request outright. A denial beats an exemption.
    pub(crate) fn add_access(&mut self, access: impl Fn(&T) -> Access + Send + Sync + 'static) {
        self.access.push(Arc::new(access));
    }

    /// Makes the layer fail to build.
    pub(crate) fn set_fault(&mut self, fault: BadSetting) {
        self.info.fault.get_or_insert(fault);
    }

    /// Adds all that another reads, after its own.
    pub(crate) fn extend(&mut self, other: &Self) {
        if other.info.has_key {
            self.info.size = other.info.size.filter(|_| !self.info.has_key);
            self.info.has_key = true;
        }
        self.parts.extend_from_slice(&other.parts);
        self.access.extend_from_slice(&other.access);
        self.descriptions.extend_from_slice(&other.descriptions);
        self.stand_in = other.stand_in.clone().or(self.stand_in.take());
        self.usual_stand_in = other.usual_stand_in.or(self.usual_stand_in);
        if let Some(applies) = other.by_service {
            self.key_by_service_if(applies);
        }
        self.info.fault = self.info.fault.take().or(other.info.fault.clone());
    }

    fn write_stand_in(&self, request: &T, hasher: &mut dyn Hasher) -> Option<()> {
        match &self.stand_in {
            Some(write) => write(request, hasher),
            None => self.usual_stand_in?(request, hasher),
        }
    }

    /// Writes the parts in order, as a tuple of them would. False if the request has none.
    #[inline]
    fn write_key(&self, request: &T, hasher: &mut dyn Hasher) -> bool {
        let mut has_any = false;
        for (index, write) in self.parts.iter().enumerate() {
            if write(request, hasher).is_some() {
                has_any = true;
            } else {
                hasher.write_u64(missing_part(index));
                has_any |=
                    self.info.uses_stand_in && self.write_stand_in(request, hasher).is_some();
            }
        }
        if self.by_service.is_some_and(|applies| applies(request))
            && let Some(name) = self.services.name(self.service)
        {
            hasher.write(&name.0);
            has_any = true;
        }
        has_any
    }
}

/// Marks the place of a part that a request lacks, or the next part or the stand-in would read as it.
pub(crate) fn missing_part(index: usize) -> u64 {
    u64::MAX - index as u64
}

impl<T> Default for PerRequest<T> {
    fn default() -> Self {
        let (parts, access, by_service, services, service, info) = Default::default();
        Self {
            parts,
            access,
            descriptions: Vec::new(),
            stand_in: None,
            usual_stand_in: None,
            by_service,
            services,
            service,
            info,
        }
    }
}

impl<T> Clone for PerRequest<T> {
    fn clone(&self) -> Self {
        let (parts, access) = (self.parts.clone(), self.access.clone());
        Self {
            parts,
            access,
            descriptions: self.descriptions.clone(),
            stand_in: self.stand_in.clone(),
            services: self.services.clone(),
            info: self.info.clone(),
            ..*self
        }
    }
}

/// [`Global`] or [`PerRequest`].
pub trait Extractor: Clone + Send + Sync {
    /// An optional closure over the requests that it reads.
    type Function<Out>: Clone + Default + Send + Sync;

    /// What is known of its keys.
    fn info(&self) -> KeyInfo {
        KeyInfo::default()
    }

    /// The extractor for this service, if it needs one of its own.
    fn for_service(&self, _service: ServiceId) -> Option<Self> {
        None
    }

    /// Says what its keys must be known by.
    fn name_keys(&mut self, _naming: Naming) {}

    /// Keys a request that lacks its key by what else is known of its caller.
    fn use_stand_in(&mut self) {}
}

impl Extractor for Global {
    type Function<Out> = ();
}

impl<T> Extractor for PerRequest<T> {
    type Function<Out> = Option<Function<T, Out>>;

    fn info(&self) -> KeyInfo {
        self.info.clone()
    }

    fn for_service(&self, service: ServiceId) -> Option<Self> {
        self.by_service?;
        self.services.add(service);
        Some(Self { service, ..self.clone() })
    }

    fn name_keys(&mut self, naming: Naming) {
        self.info.naming = naming;
    }

    fn use_stand_in(&mut self) {
        self.info.uses_stand_in = true;
    }
}

/// An [`Extractor`] that can read requests of type `T`.
#[diagnostic::on_unimplemented(
    message = "this layer reads another type of request than `{T}`",
    note = "all the closures of a layer or stack take the service's own request, or for HTTP `&Parts`",
    note = "on axum, tonic or hyper, call `.http()` on the layer"
)]
pub trait Extract<T>: Extractor {
    /// Reads one request.
    fn key(&self, request: &T) -> RequestKey;

    /// As much of a request's key as a log may show, which may be nothing.
    fn describe(&self, _request: &T) -> String {
        String::new()
    }

    /// The same extractor, tied to `T`.
    fn per_request(&self) -> PerRequest<T>;

    /// The closure, if there is one.
    fn function<Out>(function: &Self::Function<Out>) -> Option<&Function<T, Out>>;
}

impl<T> Extract<T> for Global {
    #[inline]
    fn key(&self, _request: &T) -> RequestKey {
        RequestKey::default()
    }

    fn per_request(&self) -> PerRequest<T> {
        PerRequest::default()
    }

    fn function<Out>((): &()) -> Option<&Function<T, Out>> {
        None
    }
}

impl<T> Extract<T> for PerRequest<T> {
    #[inline]
    fn key(&self, request: &T) -> RequestKey {
        if self.parts.is_empty() && self.access.is_empty() {
            return RequestKey::default();
        }
        self.read(request)
    }

    fn describe(&self, request: &T) -> String {
        self.descriptions
            .iter()
            .filter_map(|describe| describe(request))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn per_request(&self) -> Self {
        self.clone()
    }

    fn function<Out>(function: &Option<Function<T, Out>>) -> Option<&Function<T, Out>> {
        function.as_ref()
    }
}

/// The builder of a layer that can keep its state per key.
pub trait Keyed<T>: Sized {
    /// The same builder, now tied to requests of type `T`.
    type Output;

    /// Changes how it finds each request's key.
    fn reading(self, change: impl FnOnce(&mut PerRequest<T>)) -> Self::Output;
}

#[doc(hidden)]
impl<T> Keyed<T> for PerRequest<T> {
    type Output = Self;

    fn reading(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

/// Adds [`by_key`](Self::by_key) to the builders of the breaker, limiter, bulkhead and balancer.
pub trait KeyedExt: Sized {
    /// Keeps separate state for each value of a closure. For HTTP the closure takes `&Parts`.
    ///
    /// Keys add up: after a second one, there is state for each pair of values.
    fn by_key<T, K: Hash>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self::Output
    where
        Self: Keyed<T>,
    {
        self.reading(|extractor| {
            let is_only = extractor.parts.is_empty();
            extractor.add_key(move |request, mut hasher| {
                key(request).hash(&mut hasher);
                Some(())
            });
            extractor.info.size = is_only.then_some(size_of::<K>());
        })
    }
}

/// Lets a builder take a key. It has the fields `settings` and `extractor`, and these `RequestFn`s.
macro_rules! keyed_builder {
    ($builder:ident $(, $function:ident)*) => {
        impl<T, K: $crate::key::Extract<T>> $crate::key::Keyed<T> for $builder<K> {
            type Output = $builder<$crate::key::PerRequest<T>>;

            fn reading(self, change: impl FnOnce(&mut $crate::key::PerRequest<T>)) -> Self::Output {
                let mut extractor = self.extractor.per_request();
                change(&mut extractor);
                $builder { settings: self.settings, extractor, $($function: self.$function.per_request()),* }
            }
        }

        impl<K: $crate::key::Extractor> $crate::key::KeyedExt for $builder<K> {}
    };
}
pub(crate) use keyed_builder;
