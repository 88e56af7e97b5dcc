//! A real reqwest client behind a stack, against TLS servers on loopback.

mod cache;
mod calls;
mod hosts;

use axum::Router;
use reqwest::{Certificate, Client};
use reqwest_middleware::ClientWithMiddleware;
use seawall::stack::ReqwestExt;
use seawall_testkit::tls::{Authority, TlsServer};

struct Api {
    authority: Authority,
    server: TlsServer,
}

impl Api {
    async fn start(app: Router) -> Self {
        let authority = Authority::named("test authority");
        let server = TlsServer::start(app, authority.issue("127.0.0.1").server(None)).await;
        Self { authority, server }
    }

    /// Another host that the same clients trust.
    async fn neighbour(&self, app: Router) -> TlsServer {
        TlsServer::start(app, self.authority.issue("127.0.0.1").server(None)).await
    }

    fn url(&self, path: &str) -> String {
        self.server.url(path)
    }

    fn builder(&self) -> reqwest::ClientBuilder {
        let root = Certificate::from_pem(self.authority.pem().as_bytes()).unwrap();
        Client::builder().no_proxy().tls_certs_only([root])
    }

    fn client(&self, stack: &impl ReqwestExt) -> ClientWithMiddleware {
        guarded(self.builder(), stack)
    }
}

fn guarded(client: reqwest::ClientBuilder, stack: &impl ReqwestExt) -> ClientWithMiddleware {
    reqwest_middleware::ClientBuilder::new(client.build().unwrap()).with(stack.reqwest()).build()
}

async fn text(request: reqwest_middleware::RequestBuilder) -> String {
    request.send().await.unwrap().text().await.unwrap()
}
