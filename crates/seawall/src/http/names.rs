//! Lists of names that users write, of gRPC methods, query parameters or cookies.

use std::collections::HashSet;

use seawall_core::check::BadSetting;

/// A set of names, where one that ends in `*` stands for all that start with the rest of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    whole: HashSet<Box<[u8]>>,
    prefixes: Vec<Box<[u8]>>,
}

impl Names {
    pub(crate) fn add(&mut self, setting: &'static str, pattern: &str) -> Result<(), BadSetting> {
        let (pattern, bytes) = (pattern.trim(), |text: &str| Box::from(text.as_bytes()));
        let start = pattern.strip_suffix('*');
        if pattern.is_empty() || start.unwrap_or(pattern).contains(['*', '=', '&', ';', ',', ' ']) {
            let problem = format!("{pattern:?} is not one name, or the start of one and a `*`");
            return Err(BadSetting { setting, problem });
        }
        match start {
            Some(start) => self.prefixes.push(bytes(start)),
            None => drop(self.whole.insert(bytes(pattern))),
        }
        Ok(())
    }

    /// Adds `/package.Service/Method` or `/package.Service/*`.
    pub(crate) fn add_method(
        &mut self,
        setting: &'static str,
        method: &str,
    ) -> Result<(), BadSetting> {
        let path = method.trim().trim_start_matches('/');
        if !matches!(path.split('/').collect::<Vec<_>>()[..], [_, name] if !name.is_empty()) {
            let problem =
                format!(r#"{method:?} is not "/package.Service/Method" or "/package.Service/*""#);
            return Err(BadSetting { setting, problem });
        }
        self.add(setting, &format!("/{path}"))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.prefixes.is_empty()
    }

    pub(crate) fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        let name = name.as_ref();
        self.whole.contains(name) || self.prefixes.iter().any(|start| name.starts_with(start))
    }
}
