//! The closures through which a layer reads each request.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use super::{Digest, Digester, KeyId};
use crate::{bulkhead::Priority, config::BadSetting, limit::Plan, protocol::Inspect};

/// Marks a layer that treats all requests alike, and so fits a service of any request type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Global;

/// Marks a layer that reads requests of type `T`: for a key, a cost, a timeout or the like.
pub struct PerRequest<T>(
    /// Absent until one is set, and one pointer otherwise: axum clones a service for every call.
    Option<Arc<Closures<T>>>,
);

pub(crate) struct Closures<T> {
    key: Option<Arc<WriteKey<T>>>,
    access: Option<Closure<T, Access>>,
    pub(crate) cost: Option<Closure<T, u32>>,
    pub(crate) timeout: Option<Closure<T, Option<Duration>>>,
    pub(crate) plan: Option<Closure<T, Option<Plan>>>,
    pub(crate) priority: Option<Closure<T, Priority>>,
    /// Whether keys also need a name that other instances agree on.
    digests: bool,
    fault: Option<BadSetting>,
}

type Closure<T, Out> = Arc<dyn Fn(&T) -> Out + Send + Sync>;
type WriteKey<T> = dyn Fn(&T, &mut dyn Hasher) -> Option<()> + Send + Sync;

impl<T> PerRequest<T> {
    /// Sets the key by a closure that writes it to a hasher, which spares copying it out of the
    /// request. Requests for which it returns `None` share one key.
    #[doc(hidden)]
    pub fn set_key(
        &mut self,
        write: impl Fn(&T, &mut dyn Hasher) -> Option<()> + Send + Sync + 'static,
    ) {
        self.closures().key = Some(Arc::new(write));
    }

    /// Sets the closure that exempts or denies a request outright.
    #[doc(hidden)]
    pub fn set_access(&mut self, access: impl Fn(&T) -> Access + Send + Sync + 'static) {
        self.closures().access = Some(Arc::new(access));
    }

    /// Makes the layer fail to build.
    #[doc(hidden)]
    pub fn set_fault(&mut self, fault: BadSetting) {
        self.closures().fault.get_or_insert(fault);
    }

    pub(crate) fn closures(&mut self) -> &mut Closures<T> {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl<T> Closures<T> {
    fn facts(&self, head: &T) -> Facts {
        let (key, digest) = match &self.key {
            Some(write) if self.digests => {
                let mut digester = Digester::of_key();
                let digest = write(head, &mut digester).map(|()| digester.digest());
                (digest.map(KeyId::of_shared), digest)
            }
            Some(write) => {
                let mut hasher = KeyId::hasher();
                (write(head, &mut hasher).map(|()| KeyId::finish(&hasher)), None)
            }
            None => (None, None),
        };
        Facts {
            key,
            digest,
            access: self.access.as_ref().map_or(Access::Limited, |access| access(head)),
            cost: self.cost.as_ref().map_or(1, |cost| cost(head)),
            timeout: self.timeout.as_ref().and_then(|timeout| timeout(head)),
            plan: self.plan.as_ref().and_then(|plan| plan(head)),
            priority: self.priority.as_ref().map(|priority| priority(head)),
        }
    }
}

impl<T> Default for PerRequest<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Clone for PerRequest<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Closures<T> {
    fn default() -> Self {
        Self {
            key: None,
            access: None,
            cost: None,
            timeout: None,
            plan: None,
            priority: None,
            digests: false,
            fault: None,
        }
    }
}

impl<T> Clone for Closures<T> {
    fn clone(&self) -> Self {
        Self {
            key: self.key.clone(),
            access: self.access.clone(),
            cost: self.cost.clone(),
            timeout: self.timeout.clone(),
            plan: self.plan.clone(),
            priority: self.priority.clone(),
            digests: self.digests,
            fault: self.fault.clone(),
        }
    }
}

impl<T> fmt::Debug for PerRequest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerRequest").finish_non_exhaustive()
    }
}

/// Whether a layer applies to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The layer decides.
    Limited,
    /// The request passes uncounted.
    Exempt,
    /// The request is refused.
    Denied,
}

/// What was read from one request.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub(crate) key: Option<KeyId>,
    pub(crate) digest: Option<Digest>,
    pub(crate) access: Access,
    pub(crate) cost: u32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) plan: Option<Plan>,
    pub(crate) priority: Option<Priority>,
}

impl Facts {
    pub(crate) const USUAL: Self = Self {
        key: None,
        digest: None,
        access: Access::Limited,
        cost: 1,
        timeout: None,
        plan: None,
        priority: None,
    };
}

/// [`Global`] or [`PerRequest`].
pub trait Reader: Clone {
    /// A bad setting given along with a closure.
    fn fault(&self) -> Option<&BadSetting> {
        None
    }

    /// Whether it reads a key.
    fn has_key(&self) -> bool {
        false
    }

    /// Has each key read as a digest too, for a shared store.
    fn read_digests(&mut self) {}
}

impl Reader for Global {}

impl<T> Reader for PerRequest<T> {
    fn fault(&self) -> Option<&BadSetting> {
        self.0.as_ref()?.fault.as_ref()
    }

    fn has_key(&self) -> bool {
        self.0.as_ref().is_some_and(|closures| closures.key.is_some())
    }

    fn read_digests(&mut self) {
        self.closures().digests = true;
    }
}

/// A reader that can take closures over `T`.
#[diagnostic::on_unimplemented(
    message = "this layer reads another type of request than `{T}`",
    note = "all the closures of a layer or stack take the same type; for HTTP it is `&Parts`"
)]
pub trait Reads<T>: Reader {
    /// The closures so far.
    fn per_request(self) -> PerRequest<T>;
}

impl<T> Reads<T> for Global {
    fn per_request(self) -> PerRequest<T> {
        PerRequest::default()
    }
}

impl<T> Reads<T> for PerRequest<T> {
    fn per_request(self) -> Self {
        self
    }
}

/// A reader that can read `Req` under protocol `P`.
pub trait ReadRequest<Req, P> {
    /// Whether it has no closures. Asking first spares moving the request through `read`.
    fn is_blank(&self) -> bool;

    /// Runs the closures, and gives the request back.
    fn read(&self, request: Req) -> (Req, Facts);
}

impl<Req, P> ReadRequest<Req, P> for Global {
    #[inline]
    fn is_blank(&self) -> bool {
        true
    }

    #[inline]
    fn read(&self, request: Req) -> (Req, Facts) {
        (request, Facts::USUAL)
    }
}

impl<Req, T, P: Inspect<Req, Head = T>> ReadRequest<Req, P> for PerRequest<T> {
    #[inline]
    fn is_blank(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn read(&self, request: Req) -> (Req, Facts) {
        let Some(closures) = &self.0 else { return (request, Facts::USUAL) };
        P::inspect(request, |head| closures.facts(head))
    }
}

/// The builder of a layer that can keep its state per key.
pub trait Keyed<T>: Sized {
    /// The same builder, now tied to requests of type `T`.
    type Output;

    /// Changes the closures that read each request.
    fn reading(self, change: impl FnOnce(&mut PerRequest<T>)) -> Self::Output;
}

/// Adds [`by_key`](Self::by_key) to the builders of the breaker, limiter, bulkhead and balancer.
pub trait KeyedExt: Sized {
    /// Keeps separate state for each value of a closure. For HTTP the closure takes `&Parts`.
    fn by_key<T, K: Hash>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self::Output
    where
        Self: Keyed<T>,
    {
        self.reading(|reader| {
            reader.set_key(move |head, mut hasher| {
                key(head).hash(&mut hasher);
                Some(())
            });
        })
    }
}
