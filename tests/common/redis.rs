//! Just enough of a Redis client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub struct Redis(pub BufReader<TcpStream>);

impl Redis {
    pub fn connect(address: SocketAddr, patience: Duration) -> std::io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, patience)?;
        stream.set_read_timeout(Some(patience))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Sends an inline command.
    pub fn say(&mut self, command: &str) -> String {
        let _ = self
            .0
            .get_mut()
            .write_all(format!("{command}\r\n").as_bytes());
        self.reply()
    }

    /// An error keeps its `-`, an array has blanks between its items, and a connection that has ended is `closed`.
    pub fn reply(&mut self) -> String {
        let mut line = String::new();
        let _ = self.0.read_line(&mut line);
        match line
            .trim_end()
            .split_at_checked(1)
            .map(|(kind, rest)| (kind, rest, rest.parse::<usize>()))
        {
            None => "closed".into(),
            Some(("$" | "*", "-1", _)) => "nil".into(),
            Some(("$", _, Ok(length))) => {
                let mut bulk = vec![0; length + 2];
                self.0.read_exact(&mut bulk).map_or("closed".into(), |()| {
                    String::from_utf8_lossy(&bulk[..length]).into()
                })
            }
            Some(("*", _, Ok(count))) => Vec::from_iter((0..count).map(|_| self.reply())).join(" "),
            Some(("-", rest, _)) => format!("-{rest}"),
            Some((_, rest, _)) => rest.into(),
        }
    }
}
