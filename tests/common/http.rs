//! An HTTP client that shares no code with the server.

use std::fmt;
use std::net::SocketAddr;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

use super::PATIENCE;

/// Talks to one node.
#[derive(Clone)]
pub struct Http {
    pub url: String,
    agent: Agent,
    token: Option<String>,
}

pub struct Answer {
    /// 0 if there was no answer. The body then says why.
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(address: SocketAddr) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(PATIENCE));
        Self {
            url: format!("http://{address}"),
            agent: config.build().into(),
            token: None,
        }
    }

    /// A client of the same node that sends this token with every request.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: Some(token.into()),
            ..self.clone()
        }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let sent = match method {
            "GET" | "HEAD" | "DELETE" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        };
        let answer = sent.and_then(|response| {
            let (head, mut body) = response.into_parts();
            let body = body.with_config().read_to_vec()?;
            Ok(Answer {
                status: head.status.as_u16(),
                headers: head.headers,
                body,
            })
        });
        answer.unwrap_or_else(|error| Answer {
            status: 0,
            headers: HeaderMap::new(),
            body: error.to_string().into(),
        })
    }

    pub fn json(&self, method: &str, path: &str, body: Value) -> Answer {
        self.send(method, path, &[], body.to_string().as_bytes())
    }

    /// A `GET` of any path.
    pub fn fetch(&self, path: &str) -> Answer {
        self.send("GET", path, &[], &[])
    }

    /// A request for a key of namespace `default`. The key may end in a query.
    pub fn key(&self, method: &str, key: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        // On a busy machine, the default deadline would be a timed assertion.
        let joint = if key.contains('?') { '&' } else { '?' };
        let deadline = if key.contains("timeout=") {
            ""
        } else {
            "timeout=60s"
        };
        self.send(
            method,
            &format!("/v1/kv/default/{key}{joint}{deadline}"),
            headers,
            body,
        )
    }

    pub fn get(&self, key: &str) -> Answer {
        self.key("GET", key, &[], &[])
    }

    pub fn put(&self, key: &str, value: impl AsRef<[u8]>) -> Answer {
        self.key("PUT", key, &[], value.as_ref())
    }

    pub fn put_after(&self, context: &str, key: &str, value: impl AsRef<[u8]>) -> Answer {
        self.key("PUT", key, &[("ringkv-context", context)], value.as_ref())
    }

    pub fn delete(&self, key: &str) -> Answer {
        self.key("DELETE", key, &[], &[])
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.fetch("/v1/cluster").is(200).json()
    }

    /// What each replica of a key holds.
    #[track_caller]
    pub fn locate(&self, key: &str) -> Vec<Value> {
        self.fetch(&format!("/v1/locate/default/{key}"))
            .is(200)
            .json()["replicas"]
            .as_array()
            .unwrap()
            .clone()
    }
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// Asserts an error with this status and code, whose detail holds some text.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str, detail: &str) -> Value {
        let answer = self.is(status);
        assert_eq!(answer.header("content-type"), "application/problem+json");
        let problem = answer.json();
        assert!(
            problem["code"] == code && problem["detail"].as_str().unwrap().contains(detail),
            "{problem}"
        );
        problem
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .unwrap_or_else(|| panic!("no {name} in {self:?}"))
            .to_str()
            .unwrap()
    }

    #[track_caller]
    pub fn context(&self) -> String {
        self.header("ringkv-context").into()
    }

    /// The values in a 300 answer, sorted.
    #[track_caller]
    pub fn siblings(&self) -> Vec<String> {
        let answer = self.json();
        let siblings = answer["siblings"].as_array().unwrap().iter();
        let mut values =
            Vec::from_iter(siblings.map(|sibling| sibling["value"].as_str().unwrap().to_owned()));
        values.sort();
        values
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {:.600}", self.status, self.text().trim_end())
    }
}
