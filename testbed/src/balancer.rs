//! A TCP load balancer on loopback, in front of API servers. It can also act as a proxy.
//! TLS and HTTP/2 pass through it untouched.

use parking_lot::Mutex;
use std::{io, sync::Arc};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::{CancellationToken, DropGuard};

/// What a client says before its own bytes. Whatever it asks for, it gets a backend.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Tcp,
    HttpConnect,
    Socks5,
}

#[derive(Default)]
struct State {
    backends: Vec<u16>,
    /// What each client said to the proxy, which is nothing for plain TCP.
    greetings: Vec<String>,
    is_hanging: bool,
    /// Each applies to the connections that are open now, and is then replaced.
    close: CancellationToken,
    silence: CancellationToken,
}

pub struct Balancer {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _running: DropGuard,
}

impl Balancer {
    /// Connections go to the `backends`, which are ports, in turn.
    pub async fn start(protocol: Protocol, backends: &[u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .expect("a port on loopback");
        let state = Arc::new(Mutex::new(State {
            backends: backends.into(),
            ..State::default()
        }));
        let (port, running) = (
            listener.local_addr().expect("an address").port(),
            CancellationToken::new(),
        );
        let balancer = Self {
            port,
            state: state.clone(),
            _running: running.clone().drop_guard(),
        };
        tokio::spawn(async move {
            while let Some(Ok((client, _))) = running.run_until_cancelled(listener.accept()).await {
                tokio::spawn(running.clone().run_until_cancelled_owned(serve(
                    client,
                    protocol,
                    state.clone(),
                )));
            }
        });
        balancer
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Closes every connection, and sends new ones to these.
    pub fn switch_to(&self, backends: &[u16]) {
        let mut state = self.state.lock();
        state.backends = backends.into();
        std::mem::take(&mut state.close).cancel();
    }

    /// Open connections carry nothing ever again. New ones are accepted and ignored, until
    /// [`Self::heal`].
    pub fn hang(&self) {
        let mut state = self.state.lock();
        state.is_hanging = true;
        std::mem::take(&mut state.silence).cancel();
    }

    pub fn heal(&self) {
        self.state.lock().is_hanging = false;
    }

    /// One for each connection so far.
    pub fn greetings(&self) -> Vec<String> {
        self.state.lock().greetings.clone()
    }
}

async fn serve(
    mut client: TcpStream,
    protocol: Protocol,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let greeting = greet(&mut client, protocol).await?;
    let (backends, close, silence, is_hanging) = {
        let mut state = state.lock();
        state
            .greetings
            .push(String::from_utf8_lossy(&greeting).into());
        state.backends.rotate_left(1);
        (
            state.backends.clone(),
            state.close.clone(),
            state.silence.clone(),
            state.is_hanging,
        )
    };
    if !is_hanging {
        let addresses: Vec<std::net::SocketAddr> = backends
            .iter()
            .map(|port| ([127, 0, 0, 1], *port).into())
            .collect();
        let mut server = TcpStream::connect(&addresses[..]).await?;
        server.set_nodelay(true).and(client.set_nodelay(true))?;
        tokio::select! {
            biased;
            () = close.cancelled() => return Ok(()),
            () = silence.cancelled() => {}
            copied = tokio::io::copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
        }
    }
    close
        .run_until_cancelled(tokio::io::copy(&mut client, &mut tokio::io::sink()))
        .await;
    Ok(())
}

async fn greet(client: &mut TcpStream, protocol: Protocol) -> io::Result<Vec<u8>> {
    let mut said = Vec::with_capacity(1024);
    match protocol {
        Protocol::Tcp => {}
        Protocol::HttpConnect => {
            while !said.ends_with(b"\r\n\r\n") {
                said.push(client.read_u8().await?);
            }
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        // The methods, a user and password, and the destination: each is one small packet.
        Protocol::Socks5 => {
            for answer in [&[5, 2][..], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                client.read_buf(&mut said).await?;
                client.write_all(answer).await?;
            }
        }
    }
    Ok(said)
}
