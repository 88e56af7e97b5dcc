//! What a policy shows to an operator, and what an operator can tell it.

use serde_json::Value;
use tower::util::Either;

use crate::{BoxFuture, policy::Off};

/// A layer, a stack, a balancer or a connection, which the admin service can show.
pub trait Watched {
    /// A JSON object with its `"type"`, its counts and its `"settings"`. It must hold no key and no
    /// secret. `None` for what only has members.
    fn snapshot(&self) -> Option<Value> {
        None
    }

    /// Starts to carry out a command. `None` if it does not take this one.
    fn command(&self, _command: Command) -> Option<CommandFuture> {
        None
    }

    /// Calls `visit` with each policy that it is made of, and what that adds to its name, if anything.
    fn members(&self, _visit: &mut Visit<'_>) {}
}

/// Is given each member of a [`Watched`], with its name.
pub type Visit<'a> = dyn FnMut(&str, &dyn Watched) + 'a;

/// Calls `visit` with `watched` and its members at any depth, each under its whole name.
pub fn walk(name: &str, watched: &dyn Watched, visit: &mut Visit<'_>) {
    visit(name, watched);
    watched.members(&mut |own, member| walk(&join(name, own), member, visit));
}

/// The whole name of a member, as `api.breaker`. Either part may be empty.
pub fn join(name: &str, member: &str) -> String {
    let dot = if name.is_empty() || member.is_empty() { "" } else { "." };
    format!("{name}{dot}{member}")
}

/// What an operator can tell a policy.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// Stop deciding for yourself, or start again.
    Force(Force),
    /// Forget this key.
    Invalidate(Value),
    /// Forget everything that has this tag.
    InvalidateTag(String),
    /// Forget what this key has spent.
    Reset(Value),
    /// Start or stop injecting faults.
    Enable(bool),
}

/// The state that an operator asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Force {
    /// Refuse every call, as an open circuit does.
    Open,
    /// Admit every call.
    Closed,
    /// Decide for yourself.
    Auto,
}

/// A command that is being carried out.
pub type CommandFuture = BoxFuture<Result<(), CommandError>>;

/// Why a command was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// It makes no sense for this policy.
    #[error("{0}")]
    Invalid(String),
    /// Something that it needs cannot be reached now.
    #[error("{0}")]
    Unavailable(String),
}

impl Watched for Off {}

impl<W: Watched> Watched for Option<W> {
    fn members(&self, visit: &mut Visit<'_>) {
        if let Some(watched) = self {
            visit("", watched);
        }
    }
}

impl<A: Watched, B: Watched> Watched for Either<A, B> {
    fn members(&self, visit: &mut Visit<'_>) {
        match self {
            Self::Left(watched) => visit("", watched),
            Self::Right(watched) => visit("", watched),
        }
    }
}
