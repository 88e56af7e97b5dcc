//! Starting the gateway and its peers, each as one process with one thread and no access log.

use std::{
    env,
    net::SocketAddr,
    path::{self, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use tower::BoxError;

use super::{Program, Setup, process::Server};
use crate::peers::cores;

/// `tables` are those of its stack.
pub(super) fn gateway(setup: &Setup, origin: SocketAddr, tables: &str) -> Result<Server, BoxError> {
    let program = match &setup.gateway {
        Some(program) => path::absolute(program)?,
        None => build_gateway()?,
    };
    Server::start(cores::TIMED, &mut Command::new(program), |address| {
        format!("listen = '{address}'\nupstreams = ['http://{origin}']\n{tables}")
    })
}

fn build_gateway() -> Result<PathBuf, BoxError> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` sets these, and ring is built anew whenever they change.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .args(["build", "--release", "--locked", "--quiet", "--package=gateway"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let program =
        messages.flatten().find_map(|message| Some(message["executable"].as_str()?.into()));
    program.ok_or_else(|| "cargo could not build the gateway".into())
}

/// Like the gateway, it reuses connections to the origin and adds `X-Forwarded-For`.
pub(super) fn haproxy(origin: SocketAddr) -> Result<Server, BoxError> {
    let mut command = Command::new(Program::Haproxy.path()?);
    Server::start(cores::TIMED, command.args(["-db", "-f"]), |address| {
        format!(
            "global
                nbthread 1
                maxconn 256
            listen proxy
                mode http
                bind {address}
                timeout connect 2s
                timeout client 30s
                timeout server 30s
                option forwardfor
                http-reuse always
                server origin {origin}\n"
        )
    })
}

/// It keeps its cache's files open, and sends large ones with `sendfile`.
pub(super) fn caching_nginx(origin: SocketAddr) -> Result<Server, BoxError> {
    nginx(cores::TIMED, |address| {
        format!(
            "proxy_cache_path cache keys_zone=pages:1m;
            open_file_cache max=16;
            server {{
                listen {address};
                proxy_cache pages;
                location / {{ proxy_pass http://{origin}; }}
                location = /large {{ proxy_pass http://{origin}; sendfile on; }}
            }}"
        )
    })
}

/// `http` gives the rest of that block, for the address to listen on.
pub(super) fn nginx(
    core: usize,
    http: impl FnOnce(SocketAddr) -> String,
) -> Result<Server, BoxError> {
    let mut command = Command::new(Program::Nginx.path()?);
    Server::start(core, command.args(["-e", "stderr", "-p", ".", "-c"]), |address| {
        let temporary_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path temp;"))
            .concat();
        format!(
            "daemon off;
            master_process off;
            pid nginx.pid;
            events {{}}
            http {{ access_log off; keepalive_requests 100000000; {temporary_paths} {} }}",
            http(address)
        )
    })
}
