//! The status page: the API's documents as HTML. It has no script and fetches nothing, and maud escapes all text.

mod incidents;
mod node;
mod overview;
mod parts;

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use coroner_core::Phase;
use coroner_link::{Refusal, Response, text};
use coroner_protocol::NodeName;
use futures::FutureExt;
use hyper::{
    StatusCode,
    header::{CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY, WWW_AUTHENTICATE},
};
use maud::{DOCTYPE, Html, html};
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::parts::prose;
use super::{
    routes::{Answer, Rendering, read_query},
    state::{Aggregator, timestamp},
};
use crate::api::{GetNode, GetSummary, Limit, ListIncidents, ListNodes, Phases, Summary};

pub const PATH: &str = "/";
pub const MEDIA_TYPE: &str = "text/html; charset=utf-8";
const STYLE: &str = include_str!("style.css");
const REFRESH_SECONDS: u32 = 10;
const INCIDENTS_PER_PAGE: Limit = Limit(12);

static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    let rest = "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
    format!("default-src 'none'; style-src 'sha256-{style}'; {rest}").try_into().expect("it is plain ASCII")
});

/// The status page, for a browser.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetPage {
    /// Show this node instead of the cluster.
    node: Option<NodeName>,
    /// Only nodes whose names contain this.
    search: Option<String>,
    /// Only nodes in this phase.
    phase: Option<Phase>,
    /// Where the list of incidents goes on from.
    after: Option<String>,
    /// Do not reload the page every ten seconds.
    still: Option<bool>,
}

impl GetPage {
    /// Relative, so that it works behind any proxy.
    fn link(&self) -> String {
        format!("?{}", serde_urlencoded::to_string(self).expect("it has only plain fields"))
    }

    /// The whole cluster's page, which is as still as this one.
    fn home(&self) -> Self {
        Self { still: self.still, ..Self::default() }
    }

    fn link_to_node(&self, node: &NodeName) -> String {
        Self { node: Some(node.clone()), ..self.home() }.link()
    }

    async fn render(self, aggregator: &Aggregator) -> Result<Html, Refusal> {
        let summary = GetSummary {}.answer(aggregator).await?;
        let (node, after) = (self.node.clone(), self.after.clone());
        let incidents = ListIncidents { node, after, limit: Some(INCIDENTS_PER_PAGE), ..ListIncidents::default() };
        let incidents = incidents::section(&self, &incidents.answer(aggregator).await?);
        let (title, main) = match self.node.clone() {
            Some(name) => {
                (name.to_string(), node::sections(&self, &GetNode { name }.answer(aggregator).await?, incidents))
            }
            None => {
                let (search, phase) = (self.search.clone(), self.phase.map(|phase| Phases(vec![phase])));
                let nodes = ListNodes { search, phase, ..ListNodes::default() }.answer(aggregator).await?;
                (overview::headline(&summary).1, overview::sections(&self, &summary, &nodes, incidents))
            }
        };
        Ok(document(&title, self.still != Some(true), html! { (self.masthead(&summary)) main { (main) } }))
    }

    fn masthead(&self, summary: &Summary) -> Html {
        let is_still = self.still == Some(true);
        let toggled = Self { still: (!is_still).then_some(true), ..self.clone() };
        html! {
            header {
                a.brand href=(self.home().link()) { "Coroner" }
                span { "mode " b { (parts::word(summary.settings.mode)) } }
                @if summary.paused { span.badge.warn { "Paused" } }
                span { "leader " b { (summary.leader) } }
                a href="#incidents" { "incidents" }
                span.clock {
                    (parts::time(&timestamp())) " · "
                    a href=(toggled.link()) { @if is_still { "keep up to date" } @else { "stop reloading" } }
                }
            }
        }
    }
}

pub fn prepare(aggregator: Arc<Aggregator>, query: &str) -> Result<Rendering, Refusal> {
    let page: GetPage = read_query(query)?;
    Ok(async move { Ok(page.render(&aggregator).await?.into_string().into()) }.boxed())
}

/// Adds the headers that a browser needs, and makes a page of a refusal.
pub fn dress(outcome: Result<Response, Refusal>) -> Response {
    let mut response = outcome.unwrap_or_else(|refusal| apology(&refusal));
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, POLICY.clone());
    response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    response
}

fn apology(refusal: &Refusal) -> Response {
    let status = refusal.kind().0;
    let needs_token = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    let may_pass = matches!(refusal, Refusal::Unavailable(_) | Refusal::Busy);
    let title = status.canonical_reason().unwrap_or_default();
    let body = html! {
        header { a.brand href="?" { "Coroner" } }
        main {
            h1.warn { (title) }
            p { (prose(&refusal.to_string())) }
            @if needs_token { p { (prose("Run `coroner page`, or give a viewer's token as the password.")) } }
            @if may_pass { p { (prose("This page will try again. `coroner status` works without a leader.")) } }
        }
    };
    let mut response = text(MEDIA_TYPE, document(title, may_pass, body).into_string());
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="Coroner""#));
    }
    response
}

fn document(title: &str, reloads: bool, body: Html) -> Html {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if reloads { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                title { (title) " · Coroner" }
                // Or the browser would ask for one.
                link rel="icon" href="data:,";
                style { (Html::from_already_escaped_const(STYLE)) }
            }
            body { (body) }
        }
    }
}
