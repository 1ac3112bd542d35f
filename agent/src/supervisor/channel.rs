//! The socket between the agent and its supervisor. Keepalives go one way, and acknowledgements the other.

use std::{
    io::{self, ErrorKind, Read},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use coroner_protocol::{Keepalive, Moment};
use nix::sys::socket::{MsgFlags, send};

/// Any other byte is part of an error message.
const ACKNOWLEDGEMENT: u8 = 0;

/// The agent's end.
pub struct SupervisorChannel(UnixStream);

impl SupervisorChannel {
    /// Returns the agent's end, on which a read takes at most `read_timeout`, and the supervisor's.
    pub fn create(read_timeout: Duration) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(read_timeout))?;
        Ok((Self(ours), theirs.into()))
    }

    pub fn send_keepalive(&self, Keepalive { freeze_due, next_due }: Keepalive) {
        let encode = |time: Moment| (time.since(Moment::BOOT).as_micros() as u64).to_ne_bytes();
        send_without_blocking(&self.0, [freeze_due, next_due].map(encode).as_flattened());
    }

    /// Fails with [`ErrorKind::WouldBlock`] on a timeout, and with the supervisor's own words if it cannot start.
    pub fn receive_acknowledgement(&self) -> io::Result<()> {
        let mut buffer = [0; 512];
        match (&self.0).read(&mut buffer)? {
            0 => Err(io::Error::other("it exited")),
            _ if buffer[0] == ACKNOWLEDGEMENT => Ok(()),
            length => Err(io::Error::other(String::from_utf8_lossy(&buffer[..length]))),
        }
    }
}

/// The supervisor's end.
pub struct AgentChannel(tokio::net::UnixStream);

impl AgentChannel {
    pub fn from_stdin() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(socket).map(Self)
    }

    pub async fn wait_until_readable(&self) {
        _ = self.0.readable().await;
    }

    /// Acknowledges all the keepalives that have arrived, and returns the latest. Fails once the agent has exited.
    pub fn receive_latest(&self) -> io::Result<Option<Keepalive>> {
        let decode = |bytes| Moment::BOOT + Duration::from_micros(u64::from_ne_bytes(bytes));
        let (mut buffer, mut latest) = ([[0; 8]; 2], None);
        loop {
            match self.0.try_read(buffer.as_flattened_mut()) {
                Ok(16) => latest = Some(Keepalive { freeze_due: decode(buffer[0]), next_due: decode(buffer[1]) }),
                Ok(_) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(latest.inspect(|_| send_without_blocking(&self.0, &[ACKNOWLEDGEMENT])))
    }

    pub fn send_failure(&self, error: &anyhow::Error) {
        send_without_blocking(&self.0, format!("{error:#}").as_bytes());
    }
}

/// A peer that has exited or stalled is noticed by the next read.
fn send_without_blocking(socket: &impl AsRawFd, bytes: &[u8]) {
    _ = send(socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
}
