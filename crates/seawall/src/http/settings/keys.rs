//! The keys by which a table tells HTTP requests apart.

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

use http::request::Parts;
use seawall_core::{
    ConfigError,
    check::{BadSetting, Check},
    settings::{Unit, list, text, unit},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::units::Header;
use crate::{
    http::{
        ClientAddress, HttpSettings,
        address::{ForwardingHeader, networks},
        key::HttpKeyExt,
    },
    key::{Keyed, PerRequest},
};

/// The parts of a key. One that has none is global.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Key(Vec<KeyPart>);

#[derive(Clone, PartialEq)]
enum KeyPart {
    Caller,
    ClientIp,
    Route,
    Host,
    Header(Header),
    Named(String),
}

impl Key {
    /// What a `client_limit` is keyed by, unless it says otherwise.
    pub(crate) fn caller() -> Self {
        Self(vec![KeyPart::Caller])
    }

    pub(crate) fn is_global(&self) -> bool {
        self.0.is_empty()
    }
}

impl Unit for Key {
    const EXPECTED: &str = r#"one of "global", "caller", "client_ip", "route", "host", "header:<name>", the name of a key from code, or a list of these"#;

    fn read(value: &Value) -> Option<Self> {
        let mut parts = Vec::new();
        for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let name = text(value)?.to_ascii_lowercase();
            parts.push(match &*name {
                "global" => continue,
                "caller" => KeyPart::Caller,
                "client_ip" => KeyPart::ClientIp,
                "route" => KeyPart::Route,
                "host" => KeyPart::Host,
                _ if let Some(header) = name.strip_prefix("header:") => {
                    KeyPart::Header(Header::read(&header.into())?)
                }
                _ => KeyPart::Named(name),
            });
        }
        Some(Self(parts))
    }

    fn write(&self) -> Value {
        let name = |part: &KeyPart| match part {
            KeyPart::Caller => "caller".into(),
            KeyPart::ClientIp => "client_ip".into(),
            KeyPart::Route => "route".into(),
            KeyPart::Host => "host".into(),
            KeyPart::Header(name) => format!("header:{}", name.as_ref()),
            KeyPart::Named(name) => name.clone(),
        };
        match &self.0[..] {
            [] => "global".into(),
            [only] => name(only).into(),
            parts => parts.iter().map(name).collect(),
        }
    }
}

/// The keys that code has given names to.
#[derive(Clone, Default)]
pub(crate) struct NamedKeys(BTreeMap<String, Arc<AddKey>>);

type AddKey = dyn Fn(&mut PerRequest<Parts>) + Send + Sync;

impl NamedKeys {
    pub(crate) fn insert<K: Hash>(
        &mut self,
        name: &str,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) {
        let key = Arc::new(key);
        let add = move |extractor: &mut PerRequest<Parts>| {
            let key = key.clone();
            extractor.add_key(move |head, mut hasher| key(head).map(|key| key.hash(&mut hasher)));
        };
        self.0.insert(name.to_ascii_lowercase(), Arc::new(add));
    }

    /// Adds those of `earlier` that it has no key of its own for.
    pub(crate) fn inherit(&mut self, earlier: &Self) {
        for (name, key) in &earlier.0 {
            self.0.entry(name.clone()).or_insert_with(|| key.clone());
        }
    }
}

/// The `caller` table: who the caller is, and which proxies are trusted to say so.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CallerSettings {
    #[serde(with = "unit")]
    key: Option<Key>,
    #[serde(with = "list")]
    trusted_proxies: Vec<String>,
    #[serde(with = "unit")]
    forwarding_header: Option<ForwardingHeader>,
    #[serde(with = "list")]
    trusted_callers: Vec<String>,
    #[serde(with = "list")]
    cors_origins: Vec<String>,
}

impl CallerSettings {
    pub(crate) fn add_to(&self, protocol: &mut HttpSettings) -> Result<(), ConfigError> {
        let fault = |bad: BadSetting| ConfigError::new("caller", bad.setting, bad.problem);
        protocol.client_address = self.address()?;
        protocol.trusted_callers =
            networks("trusted_callers", &self.trusted_callers).map_err(fault)?;
        protocol.cors_origins.add(&self.cors_origins).map_err(fault)
    }

    /// Takes from a `client_limit` what it does not itself say of proxies.
    pub(crate) fn or_proxies_of(self, limit: Self) -> Self {
        let has_proxies = !self.trusted_proxies.is_empty();
        Self {
            trusted_proxies: if has_proxies { self.trusted_proxies } else { limit.trusted_proxies },
            forwarding_header: self.forwarding_header.or(limit.forwarding_header),
            ..self
        }
    }

    /// `None` if no proxy is trusted.
    pub(crate) fn address(&self) -> Result<Option<ClientAddress>, ConfigError> {
        let address = ClientAddress::new().trusted_proxies(&self.trusted_proxies);
        let address =
            self.forwarding_header.into_iter().fold(address, ClientAddress::forwarding_header);
        Check::layer("caller")?.earlier(address.fault.as_ref())?;
        Ok((!self.trusted_proxies.is_empty()).then_some(address))
    }
}

/// The keys that the limiters, the breaker, the bulkhead and the balancer all take.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KeySettings {
    #[serde(with = "unit")]
    pub(crate) key: Option<Key>,
    #[serde(with = "list")]
    trusted_proxies: Vec<String>,
    #[serde(with = "unit")]
    forwarding_header: Option<ForwardingHeader>,
    #[serde(with = "unit")]
    ipv6_prefix: Option<u8>,
    #[serde(with = "list")]
    allow: Vec<String>,
    #[serde(with = "list")]
    deny: Vec<String>,
}

impl KeySettings {
    /// These can change without changing what a key means, so a policy keeps its state.
    pub(crate) const LIVE: [&str; 4] = ["trusted_proxies", "forwarding_header", "allow", "deny"];

    /// Spells out the key, given the table's `usual` one and who the caller is.
    pub(crate) fn resolved(self, usual: Key, caller: &CallerSettings) -> Self {
        let of_caller = caller.key.clone().map_or(vec![KeyPart::ClientIp], |key| key.0);
        let spell_out = |part| if part == KeyPart::Caller { of_caller.clone() } else { vec![part] };
        let key = Key(self.key.unwrap_or(usual).0.into_iter().flat_map(spell_out).collect());
        let has_proxies = !self.trusted_proxies.is_empty();
        let header = self.forwarding_header.or(caller.forwarding_header);
        Self {
            key: Some(key),
            trusted_proxies: if has_proxies {
                self.trusted_proxies
            } else {
                caller.trusted_proxies.clone()
            },
            forwarding_header: header.or(Some(ForwardingHeader::XForwardedFor)),
            ipv6_prefix: self.ipv6_prefix.or(Some(ClientAddress::IPV6_PREFIX)),
            ..self
        }
    }

    /// One of these settings that only HTTP can honour, if any is present.
    pub(crate) fn http_only(&self) -> Option<&'static str> {
        let present = [
            ("key", self.key.as_ref().is_some_and(|key| !key.is_global())),
            ("trusted_proxies", !self.trusted_proxies.is_empty()),
            ("allow", !self.allow.is_empty()),
            ("deny", !self.deny.is_empty()),
        ];
        present.into_iter().find_map(|(key, is_present)| is_present.then_some(key))
    }

    pub(crate) fn extractor(
        &self,
        named: &NamedKeys,
        check: &Check<'_>,
    ) -> Result<PerRequest<Parts>, ConfigError> {
        let mut address = ClientAddress::new().trusted_proxies(&self.trusted_proxies);
        address =
            self.forwarding_header.into_iter().fold(address, ClientAddress::forwarding_header);
        address = self.ipv6_prefix.into_iter().fold(address, ClientAddress::ipv6_prefix);
        let mut extractor = PerRequest::default()
            .screen_clients(address.clone().allow(&self.allow).deny(&self.deny));
        for part in self.key.iter().flat_map(|key| &key.0) {
            extractor = match part {
                KeyPart::Caller | KeyPart::ClientIp => extractor.by_client(address.clone()),
                KeyPart::Route => extractor.by_route(),
                KeyPart::Host => extractor.by_host(),
                KeyPart::Header(name) => extractor.by_header(name),
                KeyPart::Named(name) => {
                    let problem = format_args!(
                        "found {name:?}, expected {}. Code has named {:?}",
                        Key::EXPECTED,
                        named.0.keys()
                    );
                    extractor
                        .reading(&**named.0.get(name).ok_or_else(|| check.fault("key", problem))?)
                }
            };
        }
        Ok(extractor)
    }
}
