//! A closure as the loader of one key.

use seawall_core::{Deadline, Error, Rejection, dispatch::take};

use super::{Cached, LoadError};
use crate::policy::share::{
    CacheMeta, Capture, Ending, Finished, LoadContext, LoadFailure, Loader, Served,
};

pub(super) type Lookup<V, E> = Result<Cached<V>, Error<LoadError<E>>>;

pub(super) struct ClosureLoader<F>(Option<F>);

impl<F> ClosureLoader<F> {
    pub(super) fn new(load: F) -> Self {
        Self(Some(load))
    }
}

impl<V, E, F, Fut> Loader<V> for ClosureLoader<F>
where
    V: Clone + Send + 'static,
    E: Send + Sync + 'static,
    F: FnOnce() -> Fut + Send + 'static,
    Fut: Future<Output = Result<V, LoadError<E>>> + Send + 'static,
{
    type Output = Lookup<V, E>;

    fn answer(&self, value: &V, served: Served) -> Self::Output {
        Ok(Cached { value: value.clone(), served: Some(served), failure: None })
    }

    fn answer_despite(&self, failure: LoadFailure, value: &V, served: Served) -> Self::Output {
        Ok(Cached { value: value.clone(), served: Some(served), failure: Some(failure) })
    }

    fn refuse(&self, why: Rejection) -> Self::Output {
        Err(Error::Rejected(why))
    }

    fn fail(&self, failure: LoadFailure) -> Self::Output {
        match LoadError::of_another(&failure) {
            Some(error) => Err(Error::Inner(error)),
            None => Err(Error::Rejected(Rejection::SharedCallFailed(failure.shared))),
        }
    }

    fn run(
        &mut self,
        _: &LoadContext<'_, V>,
    ) -> impl Future<Output = Finished<Self::Output, V>> + use<V, E, F, Fut> {
        let load = take(&mut self.0);
        async move {
            let result = load().await;
            let capture = match &result {
                Ok(value) => Capture::Value(value.clone(), Some(CacheMeta::default())),
                // This caller's deadline must not fail the others.
                Err(_) if Deadline::has_passed() => Capture::Nothing,
                Err(error) => Capture::Failed(error.for_others()),
            };
            let ending = result.as_ref().map_or_else(
                |error| Ending::of_error(error.for_others().as_error()),
                |_| Ending::Answered,
            );
            let output = result.map(|value| Cached { value, served: None, failure: None });
            Finished { output: output.map_err(Error::Inner), ending, capture }
        }
    }
}
