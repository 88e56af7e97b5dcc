//! Whom a client trusts, and who it says that it is.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use seawall_core::{ConfigError, check::BadSetting};

/// How a balancer or an [`Upstream`](super::Upstream) calls `https://` URLs.
///
/// Without one, a server's certificate must be for the URL's host, and from an authority that the
/// system trusts. Verification cannot be turned off.
///
/// ```
/// # fn example() -> Result<(), seawall::ConfigError> {
/// use seawall::{balance::Tls, prelude::*};
///
/// let tls = Tls::builder().ca_file("ca.pem").identity_files("client.pem", "client.key").build()?;
/// let replicas = Balancer::least_loaded().tls(tls).over_urls(["https://a.internal", "https://b.internal"])?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Tls {
    /// Each offers one protocol by ALPN, as a request is sent in its own version of HTTP.
    pub(crate) http1: Arc<ClientConfig>,
    pub(crate) http2: Arc<ClientConfig>,
    pub(crate) server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// A builder with the default settings.
    pub fn builder() -> TlsBuilder {
        TlsBuilder::default()
    }

    /// The defaults. The system's roots are read once for all their users.
    pub(crate) fn usual() -> Result<Self, BadSetting> {
        static USUAL: LazyLock<Result<Tls, BadSetting>> =
            LazyLock::new(|| Tls::builder().checked());
        USUAL.clone()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("server_name", &self.server_name).finish_non_exhaustive()
    }
}

/// The settings of a [`Tls`]. Files are read by [`build`](Self::build).
#[derive(Clone, Default)]
#[must_use]
pub struct TlsBuilder {
    authorities: Vec<Pem>,
    system_roots: Option<bool>,
    /// A chain of certificates, and its key.
    identity: Option<(Pem, Pem)>,
    server_name: Option<String>,
}

impl TlsBuilder {
    /// Trusts the certificate authorities in this PEM file, in place of the system's.
    pub fn ca_file(mut self, path: impl AsRef<Path>) -> Self {
        self.authorities.push(Pem::File("ca_file", path.as_ref().into()));
        self
    }

    /// As [`ca_file`](Self::ca_file), from memory.
    pub fn ca_pem(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.authorities.push(Pem::Text("ca_pem", pem.into()));
        self
    }

    /// Whether the system's authorities are trusted. By default they are, unless you name your own.
    pub fn system_roots(self, are_trusted: bool) -> Self {
        Self { system_roots: Some(are_trusted), ..self }
    }

    /// The client certificate, followed by any intermediates, and its key. They are PEM files, and may be one.
    pub fn identity_files(self, certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        let file = |path: &Path| Pem::File("identity_files", path.into());
        Self { identity: Some((file(certificate.as_ref()), file(key.as_ref()))), ..self }
    }

    /// As [`identity_files`](Self::identity_files), from memory.
    pub fn identity_pem(self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let text = |pem| Pem::Text("identity_pem", pem);
        Self { identity: Some((text(certificate.into()), text(key.into()))), ..self }
    }

    /// The name that is asked for and verified, in place of each URL's host. It suits URLs with addresses.
    pub fn server_name(self, name: &str) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// Reads and checks the certificates and the key.
    pub fn build(self) -> Result<Tls, ConfigError> {
        self.checked().map_err(|bad| ConfigError::new("tls", bad.setting, bad.problem))
    }

    pub(crate) fn checked(self) -> Result<Tls, BadSetting> {
        #[allow(
            deprecated,
            reason = "a second provider beside fred's would make the default ambiguous"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| BadSetting { setting: "", problem: error.to_string() })?
            .with_root_certificates(self.roots()?);
        let config = match &self.identity {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain.certificates()?, key.private_key()?).map_err(
                    |error| key.fault(format_args!("does not fit the certificate: {error}")),
                )?
            }
            None => builder.with_no_client_auth(),
        };
        let offering = |protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config)
        };
        let server_name = self.server_name.map(|name| {
            let problem = format!("{name:?} is not a name such as \"shop.example\"");
            name.try_into().map_err(|_| BadSetting { setting: "server_name", problem })
        });
        let server_name = server_name.transpose()?;
        Ok(Tls { http1: offering("http/1.1"), http2: offering("h2"), server_name })
    }

    fn roots(&self) -> Result<RootCertStore, BadSetting> {
        let mut roots = RootCertStore::empty();
        let mut problem = "no certificate authority is trusted".to_owned();
        if self.system_roots.unwrap_or(self.authorities.is_empty()) {
            let found = rustls_native_certs::load_native_certs();
            roots.add_parsable_certificates(found.certs);
            let errors = found.errors.iter().map(|error| format!(": {error}"));
            problem = format!("the system has no root certificates{}", errors.collect::<String>());
        }
        for authority in &self.authorities {
            for certificate in authority.certificates()? {
                let refused =
                    |error| authority.fault(format_args!("has a bad certificate: {error}"));
                roots.add(certificate).map_err(refused)?;
            }
        }
        if roots.is_empty() {
            return Err(BadSetting { setting: "system_roots", problem });
        }
        Ok(roots)
    }
}

impl fmt::Debug for TlsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsBuilder").finish_non_exhaustive()
    }
}

/// Each has the name of the setting that gave it.
#[derive(Clone)]
enum Pem {
    File(&'static str, PathBuf),
    Text(&'static str, Vec<u8>),
}

impl Pem {
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, BadSetting> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.read()?).collect();
        all.ok()
            .filter(|all| !all.is_empty())
            .ok_or_else(|| self.fault("has no certificate in PEM"))
    }

    /// The parser's own error could quote a line of the key.
    fn private_key(&self) -> Result<PrivateKeyDer<'static>, BadSetting> {
        PrivateKeyDer::from_pem_slice(&self.read()?)
            .map_err(|_| self.fault("has no unencrypted private key in PEM"))
    }

    fn read(&self) -> Result<Vec<u8>, BadSetting> {
        match self {
            Self::File(_, path) => {
                fs::read(path).map_err(|error| self.fault(format_args!("cannot be read: {error}")))
            }
            Self::Text(_, text) => Ok(text.clone()),
        }
    }

    fn fault(&self, problem: impl fmt::Display) -> BadSetting {
        match self {
            Self::File(setting, path) => {
                BadSetting { setting, problem: format!("{path:?} {problem}") }
            }
            Self::Text(setting, _) => {
                BadSetting { setting, problem: format!("the text {problem}") }
            }
        }
    }
}
