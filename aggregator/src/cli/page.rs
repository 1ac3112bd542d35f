//! `coroner page`: the status page on a loopback port, fetched with this kubeconfig's rights.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Context;
use clap::Args;
use coroner_link::{Refusal, Request, Response, Service, serve, termination};
use hyper::Method;
use rustls::ServerConfig;
use subtle::ConstantTimeEq;
use tokio::{net::TcpListener, runtime::Handle};

use super::{Outcome, installation::Installation, output, session::Session};
use crate::{
    api::{Client, ClientError, GetSummary},
    serve::page,
};

#[derive(Args)]
pub struct Options {
    /// The port to listen on, on 127.0.0.1. Without it, any that is free.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

struct Window {
    client: Client,
    /// A secret, since every user of this machine and every site in its browser can reach the port.
    path: String,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let installation = Installation::find(&session.client).await?;
        let client = Client::new(session.client.clone(), installation.namespace);
        // A leader may come, but rights will not.
        if let Err(error @ ClientError::Forbidden(_)) = client.ask(&GetSummary {}).await {
            return Err(error.into());
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {}", self.port))?;
        let (path, stop) = (format!("/{:032x}/", rand::random::<u128>()), termination()?);
        output::note("Open this address in a browser. It works until you press Ctrl-C.");
        output::print(&format!("http://{}{path}\n", listener.local_addr()?))?;
        tokio::select! {
            never = serve(listener, Arc::new(Window { client, path }), Handle::current()) => match never {},
            () = stop => Ok(Outcome::Done),
        }
    }
}

impl Service for Window {
    async fn respond(&self, request: Request, _: &coroner_link::Session) -> Result<Response, Refusal> {
        if request.uri().path().as_bytes().ct_ne(self.path.as_bytes()).into() {
            return Err(Refusal::NotFound);
        }
        if request.method() != Method::GET {
            return Err(Refusal::WrongMethod);
        }
        let fetched = self.client.get(&format!("{}?{}", page::PATH, request.uri().query().unwrap_or_default())).await;
        Ok(match fetched {
            // With its own headers, which go with its own version's style.
            Ok(response) => response.map(Into::into),
            Err(ClientError::NotFound) => page::dress(Err(Refusal::NotFound)),
            Err(ClientError::Malformed(words)) => page::dress(Err(Refusal::Malformed(words))),
            Err(error) => page::dress(Err(Refusal::Unavailable(error.to_string()))),
        })
    }

    fn tls(&self) -> Option<Arc<ServerConfig>> {
        None
    }
}
