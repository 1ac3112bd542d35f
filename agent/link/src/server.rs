//! An HTTP server on which strangers cannot delay those who have a certificate.

use std::{
    io::{self, ErrorKind, Read},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    Method, StatusCode,
    body::{Body, Incoming},
    header::{CONNECTION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    runtime::Handle,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{LARGEST_REQUEST, Principal, Refusal, Session, lobby::Lobby};

/// The time allowed for each of a handshake, a stranger's headers and a body.
const PATIENCE: Duration = Duration::from_secs(2);
/// The time allowed between requests to a client with a certificate. It outlasts the slowest heartbeat.
const IDLE: Duration = Duration::from_secs(30);
/// The time allowed for a stranger's one request and its answer.
const LONGEST_VISIT: Duration = Duration::from_secs(30);
const MOST_STRANGERS: usize = 512;
const LARGEST_HEAD: usize = 32 * 1024;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

pub trait Service: Send + Sync + 'static {
    fn respond(&self, request: Request, session: &Session) -> impl Future<Output = Result<Response, Refusal>> + Send;

    /// The configuration for the next handshake, or `None` for plain HTTP.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    fn refused(&self, _refusal: &Refusal) {}

    /// A client's process has ended while its machine runs on. See [`Connection`](crate::Connection).
    fn client_exited(&self, _client: &Principal) {}
}

/// Serves for ever. Handshakes and strangers run on `reception`; clients with a certificate run on this runtime.
pub async fn serve(listener: TcpListener, service: Arc<impl Service>, reception: Handle) -> ! {
    let mut lobby = Lobby::new(MOST_STRANGERS);
    loop {
        lobby.vacancy().await;
        match listener.accept().await {
            Ok((stream, _)) => _ = reception.spawn(lobby.admit(receive(stream, service.clone(), Handle::current()))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn receive(stream: TcpStream, service: Arc<impl Service>, home: Handle) {
    _ = stream.set_nodelay(true);
    let Some(config) = service.tls() else {
        return converse_briefly(stream, &*service).await;
    };
    let stream = match timeout(PATIENCE, TlsAcceptor::from(config).accept(stream)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(_)) => return service.refused(&Refusal::Unauthenticated("the handshake failed")),
        Err(_) => return service.refused(&Refusal::Slow),
    };
    match stream.get_ref().1.peer_certificates().and_then(|chain| chain.first()).cloned() {
        Some(certificate) => _ = home.spawn(attend(stream, Session::new(Some(certificate)), service)),
        None => converse_briefly(stream, &*service).await,
    }
}

/// A stranger who never read its answer would keep it in memory.
async fn converse_briefly(stream: impl AsyncRead + AsyncWrite + Unpin, service: &impl Service) {
    if timeout(LONGEST_VISIT, converse(stream, &Session::default(), service)).await.is_err() {
        service.refused(&Refusal::Slow);
    }
}

async fn attend(mut stream: TlsStream<TcpStream>, session: Session, service: Arc<impl Service>) {
    converse(&mut stream, &session, &*service).await;
    // The client ended TCP, by a FIN or a reset, without ending TLS.
    let (tcp, tls) = stream.get_mut();
    let is_cut_short = |error: io::Error| error.kind() == ErrorKind::UnexpectedEof || tcp.peer_addr().is_err();
    if let Some(client) = session.principal()
        && tls.reader().read(&mut [0]).is_err_and(is_cut_short)
    {
        service.client_exited(&client);
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, session: &Session, service: &impl Service) {
    let is_known = session.certificate().is_ok();
    let respond = service_fn(|request| async {
        Ok::<_, !>(service.respond(request, session).await.unwrap_or_else(|refusal| {
            service.refused(&refusal);
            refuse(&refusal)
        }))
    });
    let outcome = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(if is_known { IDLE } else { PATIENCE })
        .keep_alive(is_known)
        .max_buf_size(LARGEST_HEAD)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), respond)
        .await;
    match outcome {
        Err(error) if error.is_timeout() && !is_known => service.refused(&Refusal::Slow),
        Err(error) if error.is_parse() => service.refused(&Refusal::Malformed(error.to_string())),
        _ => {}
    }
}

fn refuse(refusal: &Refusal) -> Response {
    let mut response = json(&serde_json::json!({ "error": refusal.to_string() }));
    *response.status_mut() = refusal.kind().0;
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Reads the body of a POST, within the limits of size and time.
pub async fn read_json<T: DeserializeOwned>(request: Request) -> Result<T, Refusal> {
    read_json_within(LARGEST_REQUEST, request).await
}

pub(crate) async fn read_json_within<T: DeserializeOwned>(largest: usize, request: Request) -> Result<T, Refusal> {
    if request.method() != Method::POST {
        return Err(Refusal::WrongMethod);
    }
    if request.body().size_hint().lower() > largest as u64 {
        return Err(Refusal::Oversized(largest));
    }
    let body = timeout(PATIENCE, Limited::new(request.into_body(), largest).collect()).await;
    let body = body.map_err(|_| Refusal::Slow)?.map_err(|error| {
        if error.is::<LengthLimitError>() { Refusal::Oversized(largest) } else { Refusal::Malformed(error.to_string()) }
    })?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| Refusal::Malformed(error.to_string()))
}

pub fn json(value: &impl Serialize) -> Response {
    text("application/json", serde_json::to_vec(value).expect("our types have only text keys"))
}

pub fn text(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
