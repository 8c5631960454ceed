//! Every route of the HTTP API.

use http::Method;

use super::operation::{Content, Operation};
use super::parameters::*;
use super::wire::{
    BatchBody, BatchResults, Count, Increment, JsonPage, Lifetime, MapPatch, Namespaces, SetPatch, Siblings,
    ValuePatch,
};
use super::{batch, cluster, collections, namespaces, values};
use crate::NamespaceSettings;
use crate::api::{Check, ClusterStatus, Location, Plan, Type};

const BYTES: Content = Content::Media("*/*");
const TEXT: Content = Content::Media("text/plain");

macro_rules! route {
    ($method:ident $path:expr, $summary:expr, $handler:path $(, $argument:expr)*) => {
        Operation::new(Method::$method, $path, $summary, |call| Box::pin($handler(call $(, $argument)*)))
    };
}

pub(super) fn all() -> Vec<Operation> {
    let values =
        ["/v1/kv/{namespace}/{*key}", "/v1/maps/{namespace}/{key}/{*field}"].into_iter().flat_map(value);
    let data = values.chain(keys()).chain(maps()).chain(sets()).chain(counters());
    data.map(|operation| operation.takes(QUORUMS)).chain(namespaces()).chain(cluster()).collect()
}

fn value(path: &'static str) -> [Operation; 4] {
    [
        route!(GET path, "Read a value", values::get)
            .takes(READING)
            .takes(PAGING)
            .answers(200, "The value, or with `history` a page of versions", BYTES)
            .answers(206, "The range that was asked for", BYTES)
            .answers(300, "Concurrent versions", Content::json::<Siblings>()),
        written(route!(PUT path, "Write a value", values::put)).takes(CONTEXT).takes(TTL).body(BYTES),
        written(route!(PATCH path, "Renew a value's expiry", values::patch))
            .body(Content::json::<ValuePatch>()),
        written(route!(DELETE path, "Delete a value", values::delete)).takes(CONTEXT),
    ]
}

fn keys() -> [Operation; 3] {
    [
        listing(route!(GET "/v1/kv/{namespace}", "List keys in byte order", collections::scan)),
        route!(POST "/v1/batch/{namespace}", "Get, put and delete many keys", batch::run)
            .takes(TTL)
            .body(Content::json::<BatchBody>())
            .answers(200, "One result for each operation", Content::json::<BatchResults>()),
        route!(GET "/v1/locate/{namespace}/{*key}", "Show what each replica holds", cluster::locate).answers(
            200,
            "The key's replicas",
            Content::json::<Location>(),
        ),
    ]
}

fn maps() -> [Operation; 3] {
    const MAP: &str = "/v1/maps/{namespace}/{key}";
    [
        listing(route!(GET MAP, "List a map's fields", collections::list, Type::Map)),
        written(route!(PATCH MAP, "Change several fields, or the map's expiry", collections::patch_map))
            .takes(TTL)
            .body(Content::json::<MapPatch>()),
        written(route!(DELETE MAP, "Delete a map", collections::clear, Type::Map)),
    ]
}

fn sets() -> [Operation; 6] {
    const SET: &str = "/v1/sets/{namespace}/{key}";
    const MEMBER: &str = "/v1/sets/{namespace}/{key}/{*member}";
    [
        listing(route!(GET SET, "List a set's members", collections::list, Type::Set)),
        written(
            route!(PATCH SET, "Add and remove members, or change the set's expiry", collections::patch_set),
        )
        .takes(TTL)
        .body(Content::json::<SetPatch>()),
        written(route!(DELETE SET, "Delete a set", collections::clear, Type::Set)),
        route!(GET MEMBER, "Check for a member", collections::contains).answers(200, "The set has it", BYTES),
        written(route!(PUT MEMBER, "Add a member", collections::set_member, true)).takes(TTL),
        written(route!(DELETE MEMBER, "Remove a member", collections::set_member, false)).takes(CONTEXT),
    ]
}

fn counters() -> [Operation; 4] {
    const COUNTER: &str = "/v1/counters/{namespace}/{*key}";
    let counted = |operation: Operation| operation.answers(200, "Its value", Content::json::<Count>());
    [
        counted(route!(GET COUNTER, "Read a counter", collections::count)),
        counted(route!(POST COUNTER, "Add to a counter", collections::add))
            .takes(TTL)
            .body(Content::json::<Increment>()),
        written(route!(PATCH COUNTER, "Change a counter's expiry", collections::patch_counter))
            .body(Content::json::<Lifetime>()),
        written(route!(DELETE COUNTER, "Delete a counter", collections::clear, Type::Counter)),
    ]
}

fn namespaces() -> [Operation; 4] {
    const ONE: &str = "/v1/namespaces/{namespace}";
    let settings = Content::json::<NamespaceSettings>();
    [
        route!(GET "/v1/namespaces", "List the namespaces", namespaces::list).answers(
            200,
            "All of them",
            Content::json::<Namespaces>(),
        ),
        route!(GET ONE, "Show a namespace", namespaces::show).answers(200, "Its settings", settings),
        route!(PUT ONE, "Create a namespace, or change the settings that are given", namespaces::put)
            .body(settings)
            .answers(200, "All its settings", settings),
        route!(DELETE ONE, "Drop a namespace and its data", namespaces::drop).answers(
            204,
            "It is gone",
            None,
        ),
    ]
}

fn cluster() -> [Operation; 8] {
    let change =
        |operation: Operation| operation.takes(CHANGING).answers(200, "Its plan", Content::json::<Plan>());
    [
        route!(GET "/healthz", "Whether the process is up", cluster::health).answers(200, "It is", TEXT),
        route!(GET "/readyz", "Whether the node is a member and has caught up", cluster::ready)
            .answers(200, "It is", TEXT),
        route!(GET "/v1/cluster", "Show the members", cluster::status).answers(
            200,
            "As this node sees them",
            Content::json::<ClusterStatus>(),
        ),
        route!(GET "/v1/cluster/check", "Whether a node can be stopped safely", cluster::check)
            .takes(NODE)
            .answers(200, "The verdict", Content::json::<Check>()),
        change(route!(POST "/v1/cluster/join", "Have this empty node join another cluster", cluster::join))
            .takes(SEED),
        change(route!(POST "/v1/cluster/leave", "Retire a live node", cluster::leave)).takes(NODE),
        change(route!(POST "/v1/cluster/remove", "Drop a dead node", cluster::remove))
            .takes(NODE)
            .takes(FORCE),
        change(route!(POST "/v1/cluster/abort", "Give up the change that is under way", cluster::abort)),
    ]
}

fn written(operation: Operation) -> Operation {
    operation.answers(204, "W nodes have it on disk", None)
}

fn listing(operation: Operation) -> Operation {
    operation.takes(BOUNDS).takes(PAGING).answers(200, "One page", Content::json::<JsonPage>())
}
