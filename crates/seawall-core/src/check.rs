//! Checking settings when a layer is built.

use std::{fmt, sync::Arc};

/// A setting that a layer cannot work with.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid setting `{layer}{}{setting}`: {problem}", if setting.is_empty() { "" } else { "." })]
pub struct ConfigError {
    layer: Arc<str>,
    setting: &'static str,
    problem: String,
}

impl ConfigError {
    /// The error for a setting of this layer, or for its name if that is at fault too.
    pub fn new(layer: &str, setting: &'static str, problem: impl fmt::Display) -> Self {
        Check::layer(layer).map_or_else(|error| error, |check| check.fault(setting, problem))
    }

    /// The same problem, for a setting that goes by another name.
    #[must_use]
    pub fn for_setting(self, setting: &'static str) -> Self {
        Self { setting, ..self }
    }

    /// The name of the layer that was being built.
    pub fn layer(&self) -> &str {
        &self.layer
    }

    /// The setting at fault, named as its builder method or its key is. Empty for a whole table.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

/// The message, since this is what `main` and `unwrap` print.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A setting found to be wrong before the layer's name is known.
#[derive(Clone, Debug)]
pub struct BadSetting {
    /// The builder method that was given the value.
    pub setting: &'static str,
    /// What was expected, and what was found.
    pub problem: String,
}

impl BadSetting {
    /// For a rule that cannot apply together with an earlier one.
    pub fn repeated(setting: &'static str) -> Self {
        Self { setting, problem: "was given twice, and only one can apply".into() }
    }
}

/// Checks the settings of one layer.
#[derive(Debug)]
pub struct Check<'a>(&'a str);

impl<'a> Check<'a> {
    /// Starts with the name, which goes into logs and headers and so must be plain text.
    pub fn layer(name: &'a str) -> Result<Self, ConfigError> {
        let check = Self(name);
        let printable = name.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        check.that("name", printable && !name.is_empty(), "must be printable ASCII, not empty")?;
        Ok(check)
    }

    /// Fails with `problem` unless the condition holds.
    pub fn that(
        &self,
        setting: &'static str,
        holds: bool,
        problem: impl fmt::Display,
    ) -> Result<(), ConfigError> {
        if holds { Ok(()) } else { Err(self.fault(setting, problem)) }
    }

    /// The error for a setting of this layer.
    pub fn fault(&self, setting: &'static str, problem: impl fmt::Display) -> ConfigError {
        let layer = self.0.escape_debug().to_string().into();
        ConfigError { layer, setting, problem: problem.to_string() }
    }

    /// Fails if the setting is present and zero.
    pub fn positive<T: Default + PartialEq>(
        &self,
        setting: &'static str,
        value: Option<T>,
    ) -> Result<(), ConfigError> {
        self.that(setting, value != Some(T::default()), "must be more than zero")
    }

    /// Fails if the setting is present and outside `0 < share <= 1`.
    pub fn share(&self, setting: &'static str, share: Option<f64>) -> Result<(), ConfigError> {
        share.map_or(Ok(()), |share| {
            let problem = format_args!("must be more than 0 and at most 1, not {share}");
            self.that(setting, share > 0.0 && share <= 1.0, problem)
        })
    }

    /// Fails unless a layer that uses a shared store has been given a name.
    pub fn shared_name(&self, is_named: bool) -> Result<(), ConfigError> {
        self.that("name", is_named, "a shared layer needs one, to keep it apart from others")
    }

    /// Fails unless the task that this setting starts can be spawned.
    pub fn in_runtime(&self, setting: &'static str) -> Result<(), ConfigError> {
        self.that(
            setting,
            tokio::runtime::Handle::try_current().is_ok(),
            "must be called inside a tokio runtime",
        )
    }

    /// Fails with a fault found earlier, if there was one.
    pub fn earlier(&self, fault: Option<&BadSetting>) -> Result<(), ConfigError> {
        fault.map_or(Ok(()), |fault| self.that(fault.setting, false, &fault.problem))
    }
}
