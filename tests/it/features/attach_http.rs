//! The SDK's own HTTP client, against loopback servers that misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use aws_sdk_lambda::config::timeout::TimeoutConfig;
use aws_sdk_lambda::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_lambda::{Client, Config};
use sideline::{ErrorKind, Invoker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::support::ms;

const END_OF_INVOKE: &[u8] = b"\r\n\r\n{}";

/// A server that reads each request to its `end` and then does `act`. Returns its count of requests.
pub async fn serve<F: Future<Output = ()> + Send>(
    end: &'static [u8],
    act: impl Fn(TcpStream) -> F + Send + Copy + 'static,
) -> (String, Arc<AtomicU32>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let requests = Arc::new(AtomicU32::new(0));
    let counted = requests.clone();
    tokio::spawn(async move {
        loop {
            let mut stream = listener.accept().await.unwrap().0;
            let counted = counted.clone();
            tokio::spawn(async move {
                let mut request = Vec::new();
                while !request.ends_with(end) {
                    let Ok(byte) = stream.read_u8().await else { return };
                    request.push(byte);
                }
                counted.fetch_add(1, Relaxed);
                act(stream).await;
            });
        }
    });
    (address, requests)
}

/// The kind of the error, the attempts, and whether the function may have run.
async fn invoke(url: String) -> (ErrorKind, u32, bool) {
    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("id", "secret", None, None, "test"))
        .timeout_config(
            TimeoutConfig::builder().connect_timeout(ms(500)).read_timeout(ms(2000)).build(),
        )
        .endpoint_url(url);
    let error =
        Invoker::new(&Client::from_conf(config.build()), "f").invoke("{}").await.unwrap_err();
    (error.kind(), error.attempts(), error.may_have_run())
}

async fn is_sent_once<F: Future<Output = ()> + Send>(
    act: impl Fn(TcpStream) -> F + Send + Copy + 'static,
) {
    let (address, requests) = serve(END_OF_INVOKE, act).await;
    assert_eq!(invoke(format!("http://{address}")).await, (ErrorKind::Fault, 1, true));
    assert_eq!(requests.load(Relaxed), 1);
}

#[tokio::test]
async fn a_connection_that_drops_after_the_request_is_not_retried() {
    is_sent_once(|stream| async { drop(stream) }).await;
}

#[tokio::test]
async fn a_read_timeout_is_not_retried() {
    is_sent_once(|mut stream| async move { _ = stream.read_u8().await }).await;
}

#[tokio::test]
async fn a_reply_that_is_cut_short_is_not_retried() {
    let reply = b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{";
    is_sent_once(move |mut stream| async move { stream.write_all(reply).await.unwrap() }).await;
}

#[tokio::test]
async fn a_refused_connection_is_retried() {
    // Bound and not listening, so nothing else can have the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    assert_eq!(
        invoke(format!("http://{}", socket.local_addr().unwrap())).await,
        (ErrorKind::Fault, 3, false)
    );
}

#[tokio::test]
async fn a_handshake_that_times_out_is_retried() {
    let (address, _) = serve(END_OF_INVOKE, |_| async {}).await;
    assert_eq!(invoke(format!("https://{address}")).await, (ErrorKind::Fault, 3, false));
}
