//! Finds the operation for a method and a path.

use http::header::{self, HeaderName};
use http::{HeaderValue, Method};

use super::error::bad_request;
use super::operation::Operation;
use super::target::Target;
use crate::{Code, Error};

pub(super) struct RouteTable {
    operations: Vec<Operation>,
    /// For each path, the indexes of its operations.
    paths: matchit::Router<Vec<usize>>,
}

impl RouteTable {
    pub fn new(operations: Vec<Operation>) -> Self {
        let mut paths = matchit::Router::new();
        for operation in &operations {
            let indexes =
                (0..operations.len()).filter(|&index| operations[index].path == operation.path);
            // This fails only if an earlier operation has inserted the same path.
            let _ = paths.insert(operation.path, indexes.collect());
        }
        Self { operations, paths }
    }

    /// A `HEAD` finds the `GET` operation, and the server then leaves out the body.
    pub fn find(&self, method: &Method, path: &str) -> Result<(&Operation, Target), Error> {
        let found = self
            .paths
            .at(path)
            .map_err(|_| self.unknown_path_error(path))?;
        let wanted = if method == Method::HEAD {
            &Method::GET
        } else {
            method
        };
        let mut operations = found.value.iter().map(|&index| &self.operations[index]);
        let Some(operation) = operations.find(|operation| operation.method == wanted) else {
            let detail = format!("this path takes {}, not {method}", self.methods(path));
            return Err(Error::new(Code::BadMethod, detail));
        };
        Ok((operation, Target::parse(&found.params)?))
    }

    pub fn allow_header(&self, path: &str) -> Option<(HeaderName, HeaderValue)> {
        Some((header::ALLOW, self.methods(path).try_into().ok()?))
    }

    /// The methods that a path takes, as the `Allow` header lists them.
    fn methods(&self, path: &str) -> String {
        let Ok(found) = self.paths.at(path) else {
            return String::new();
        };
        let names: Vec<_> = found
            .value
            .iter()
            .map(|&index| self.operations[index].method.as_str())
            .map(|name| if name == "GET" { "GET, HEAD" } else { name })
            .collect();
        names.join(", ")
    }

    fn unknown_path_error(&self, path: &str) -> Error {
        // If the path would match with one more character, its last parameter is just empty.
        let longer = format!("{path}x");
        let found = self.paths.at(&longer).ok();
        match found.and_then(|found| found.params.iter().last()) {
            Some((name, "x")) => bad_request(format!("the {name} is empty")),
            _ => Error::new(
                Code::UnknownRoute,
                format!("there is nothing at {path}: keys are at /v1/kv/default/{{key}}"),
            ),
        }
    }
}
