//! Just enough of an HTTP/1.1 client, since the generator often shares its cores with the nodes.
//! A request is one write of a prepared head, and a value that is read is never kept.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use bytes::Buf;
use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::session::{Outcome, Session};
use super::workload::{Mix, Operation};
use crate::api::http::wire::Problem;
use crate::protocol::QuorumSetting;
use crate::{Code, Error};

/// The most of a head that is accepted, and the most of a body that is held at once.
const MAX_BUFFER: usize = 64 << 10;

/// A node's address, and the prepared text before and after a key's number in a request to it.
pub(super) struct Endpoint {
    address: String,
    path: String,
    read_tail: Vec<u8>,
    write_tail: Vec<u8>,
    mix: Mix,
}

pub(super) struct Connection {
    endpoint: Arc<Endpoint>,
    /// Taken out during an exchange, so that an exchange which fails or is dropped closes it.
    stream: Option<TcpStream>,
    buffer: Vec<u8>,
}

struct Head {
    status: u16,
    size: usize,
    body_size: usize,
    closes: bool,
}

impl Endpoint {
    /// The path of `template` ends with the prefix of the keys.
    pub fn new(
        template: &Request<()>,
        mix: Mix,
        r: Option<QuorumSetting>,
        w: Option<QuorumSetting>,
    ) -> Self {
        let uri = template.uri();
        let address = format!(
            "{}:{}",
            uri.host().unwrap_or_default(),
            uri.port_u16().unwrap_or(80)
        );
        let tail = |name: &str, quorum: Option<QuorumSetting>| {
            let query = quorum
                .map(|quorum| format!("?{name}={quorum}"))
                .unwrap_or_default();
            let mut tail = format!("{query} HTTP/1.1\r\nhost: {address}\r\n").into_bytes();
            for (name, value) in template.headers() {
                tail.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
            }
            tail
        };
        Self {
            path: uri.path().into(),
            read_tail: tail("r", r),
            write_tail: tail("w", w),
            address,
            mix,
        }
    }

    async fn connect(&self) -> Result<TcpStream, Error> {
        let stream = TcpStream::connect(&self.address).await;
        stream
            .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
            .map_err(|cause| {
                Error::new(
                    Code::Unavailable,
                    format!("cannot reach {}: {cause}", self.address),
                )
            })
    }
}

impl Connection {
    pub async fn open(endpoint: Arc<Endpoint>) -> Result<Self, Error> {
        Ok(Self {
            stream: Some(endpoint.connect().await?),
            endpoint,
            buffer: Vec::with_capacity(1024),
        })
    }

    async fn send(
        &mut self,
        stream: &mut TcpStream,
        Operation { key, value }: Operation,
    ) -> io::Result<()> {
        let endpoint = &self.endpoint;
        let head = &mut self.buffer;
        let (method, tail, value) = match (value, endpoint.mix) {
            (Some(_), Mix::Add) => ("PATCH", &endpoint.write_tail, Some(r#"{"add":1}"#.into())),
            (None, _) => ("GET", &endpoint.read_tail, None),
            (value, _) => ("PUT", &endpoint.write_tail, value),
        };
        head.clear();
        Write::write_fmt(head, format_args!("{method} {}{key}", endpoint.path))?;
        head.extend(tail);
        if let Some(value) = &value {
            if endpoint.mix == Mix::Create {
                head.extend(b"if-none-match: *\r\n");
            }
            Write::write_fmt(head, format_args!("content-length: {}\r\n", value.len()))?;
        }
        head.extend(b"\r\n");
        stream
            .write_all_buf(&mut Buf::chain(&head[..], value.unwrap_or_default()))
            .await
    }

    /// Reads a response. Its body is left in the buffer, or only the end of a long one.
    async fn receive(&mut self, stream: &mut TcpStream) -> io::Result<Head> {
        self.buffer.clear();
        let head = loop {
            self.fill(stream).await?;
            if let Some(head) = Head::parse(&self.buffer)? {
                break head;
            }
        };
        self.buffer.drain(..head.size);
        let mut received = self.buffer.len();
        while received < head.body_size {
            if self.buffer.len() >= MAX_BUFFER {
                self.buffer.clear();
            }
            received += self.fill(stream).await?;
        }
        Ok(head)
    }

    async fn fill(&mut self, stream: &mut TcpStream) -> io::Result<usize> {
        match stream.read_buf(&mut self.buffer).await? {
            0 => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "it closed the connection",
            )),
            count => Ok(count),
        }
    }
}

impl Session for Connection {
    async fn execute(&mut self, operation: Operation) -> Result<Outcome, Error> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.endpoint.connect().await?,
        };
        let exchange = async {
            self.send(&mut stream, operation).await?;
            self.receive(&mut stream).await
        };
        let head = exchange.await;
        let address = &self.endpoint.address;
        let head = head.map_err(|cause| {
            Error::new(
                Code::Unavailable,
                format!("no answer from {address}: {cause}"),
            )
        })?;
        self.stream = (!head.closes).then_some(stream);
        match head.status {
            200 | 204 => Ok(Outcome::Done),
            300 => Ok(Outcome::Siblings),
            status => match serde_json::from_slice::<Problem>(&self.buffer) {
                Ok(Problem {
                    code: Code::KeyNotFound,
                    ..
                }) => Ok(Outcome::Missing),
                Ok(Problem { code, detail, .. }) => Err(Error::new(code, detail)),
                Err(_) => Err(Error::new(
                    Code::Other,
                    format!("{address} answered {status}, but not as ringkv does"),
                )),
            },
        }
    }
}

impl Head {
    /// `None` if more is to come.
    fn parse(bytes: &[u8]) -> io::Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let size = match response.parse(bytes).map_err(io::Error::other)? {
            httparse::Status::Complete(size) => size,
            httparse::Status::Partial if bytes.len() < MAX_BUFFER => return Ok(None),
            httparse::Status::Partial => return Err(io::Error::other("its headers are too long")),
        };
        let header = |name: &str| {
            let header = response
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(header.value).ok()
        };
        let status = response.code.unwrap_or_default();
        let body_size = header("content-length").and_then(|length| length.parse().ok());
        let body_size = body_size.or((status == 204).then_some(0));
        let body_size =
            body_size.ok_or_else(|| io::Error::other("its answer has no Content-Length"))?;
        let closes = header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
        Ok(Some(Self {
            status,
            size,
            body_size,
            closes,
        }))
    }
}
