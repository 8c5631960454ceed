//! Every route of the HTTP API, with its parameters, its responses and its handler.

use axum::response::Response;
use http::Method;

use super::call::Call;
use super::operation::{Content, Operation};
use super::parameters::*;
use super::wire::*;
use super::{
    batch, cluster, collections, dashboard, feed, namespaces, openapi, operator, queries,
    sequences, transactions, values,
};
use crate::protocol::{Check, ClusterStatus, Insight, Location, NewToken, Plan, Token, Type};
use crate::{Error, NamespaceSettings};

const BYTES: Content = Content::Media("*/*");
const TEXT: Content = Content::Media("text/plain");

/// `route!(METHOD path, summary, handler, further arguments of the handler...)`
macro_rules! route {
    ($method:ident $path:expr, $summary:expr, $handler:path $(, $argument:expr)*) => {
        Operation::new(Method::$method, $path, $summary, |call| Box::pin($handler(call $(, $argument)*)))
    };
}

pub(super) fn all() -> Vec<Operation> {
    // A map's field is read and written like a plain value.
    let values = [
        "/v1/kv/{namespace}/{*key}",
        "/v1/maps/{namespace}/{key}/{*field}",
    ]
    .into_iter()
    .flat_map(value);
    let data = values
        .chain(keys())
        .chain(maps())
        .chain(sets())
        .chain(counters())
        .chain(lists())
        .chain(sorted_sets());
    let takes_options = |operation: Operation| {
        let is_write = !operation.method.is_safe();
        let operation = operation.takes(QUORUMS).gives(OF_KEY);
        operation.takes(if is_write { IDEMPOTENCY } else { &[] })
    };
    data.map(takes_options)
        .chain([changes()])
        .chain(queries())
        .chain(namespaces())
        .chain(cluster())
        .chain(tokens())
        .chain(operator())
        .collect()
}

fn value(path: &'static str) -> [Operation; 4] {
    [
        route!(GET path, "Read a value", values::get)
            .gives(OF_VALUE)
            .takes(VALUE_READ)
            .takes(WAIT)
            .takes(PAGING)
            .responds(
                200,
                "The value, or with `history` a page of versions",
                BYTES,
            )
            .responds(206, "The range that was asked for", BYTES)
            .responds(300, "Concurrent versions", Content::json::<Siblings>())
            .responds(304, "The reader has this version", None),
        written(route!(PUT path, "Write a value", values::put))
            .takes(CONTEXT_HEADER)
            .takes(CONDITIONS)
            .takes(TTL)
            .streaming()
            .body(BYTES),
        written(
            route!(PATCH path, "Add to a value, append to it, merge a patch into it, or renew its expiry", values::patch),
        )
        .takes(CONDITIONS)
        .takes(TTL)
        .responds(200, "The sum or the length", Content::json::<Patched>())
        .body(Content::json::<ValuePatch>())
        .body(Content::Media(MERGE_PATCH)),
        written(route!(DELETE path, "Delete a value", values::delete))
            .takes(CONTEXT_HEADER)
            .takes(CONDITIONS),
    ]
}

fn keys() -> [Operation; 5] {
    [
        listing(route!(GET "/v1/kv/{namespace}", "List keys in byte order", collections::scan)),
        route!(POST "/v1/batch/{namespace}", "Get, put and delete many keys", batch::run)
            .takes(TTL)
            .body(Content::json::<BatchBody>())
            .responds(200, "One result for each operation", Content::json::<BatchResults>()),
        route!(POST "/v1/txn/{namespace}", "Apply operations on several keys, all or nothing", transactions::run)
            .takes(TTL)
            .body(Content::json::<TransactionBody>())
            .responds(200, "One result for each operation", Content::json::<TransactionResults>()),
        route!(GET "/v1/keys/{namespace}/{*key}", "Show a key's type and expiry", collections::describe)
            .responds(200, "Both are null if it is absent", Content::json::<KeySummary>()),
        route!(GET "/v1/locate/{namespace}/{*key}", "Show what each replica holds", cluster::locate).responds(
            200,
            "The key's replicas",
            Content::json::<Location>(),
        ),
    ]
}

fn changes() -> Operation {
    route!(GET "/v1/changes/{namespace}", "Follow the keys that change", feed::read)
        .takes(FEED)
        .responds(
            200,
            "One page, or with `Accept: text/event-stream` an event for each item",
            Content::json::<JsonFeedPage>(),
        )
}

fn queries() -> [Operation; 5] {
    const INDEX: &str = "/v1/indexes/{namespace}/{name}";
    let status = Content::json::<JsonIndex>();
    [
        route!(POST "/v1/query/{namespace}", "Find documents by their content", queries::query)
            .takes(QUORUMS)
            .body(Content::json::<QueryBody>())
            .responds(
                200,
                "One page, or the totals",
                Content::json::<QueryAnswer>(),
            ),
        route!(GET "/v1/indexes/{namespace}", "List the indexes", queries::list_indexes).responds(
            200,
            "All of them",
            Content::json::<JsonIndexes>(),
        ),
        route!(GET INDEX, "Show an index", queries::show_index).responds(
            200,
            "How far it is built",
            status,
        ),
        route!(PUT INDEX, "Create an index", queries::create_index)
            .body(Content::json::<IndexBody>())
            .responds(200, "It is built in the background", status),
        route!(DELETE INDEX, "Drop an index", queries::drop_index).responds(
            204,
            "It is gone",
            None,
        ),
    ]
}

fn maps() -> [Operation; 3] {
    const MAP: &str = "/v1/maps/{namespace}/{key}";
    [
        listing(route!(GET MAP, "List a map's fields", collections::list, Type::Map)),
        written(
            route!(PATCH MAP, "Change several fields, or the map's expiry", collections::patch_map),
        )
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
        route!(GET MEMBER, "Check for a member", collections::contains)
            .responds(200, "The set has it", BYTES)
            .responds(206, "The same", BYTES)
            .responds(300, "The same", Content::json::<Siblings>()),
        written(route!(PUT MEMBER, "Add a member", collections::add_member)).takes(TTL),
        written(route!(DELETE MEMBER, "Remove a member", collections::remove_member)).takes(CONTEXT_HEADER),
    ]
}

fn counters() -> [Operation; 4] {
    const COUNTER: &str = "/v1/counters/{namespace}/{*key}";
    let counted =
        |operation: Operation| operation.responds(200, "Its value", Content::json::<Count>());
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

fn lists() -> [Operation; 4] {
    const LIST: &str = "/v1/lists/{namespace}/{*key}";
    [
        pieces(route!(GET LIST, "Read a range of a list", sequences::items)).takes(SLICE),
        pieces(route!(POST LIST, "Push, pop or trim", sequences::change_list))
            .takes(TTL)
            .takes(WAIT)
            .body(Content::json::<ListChange>()),
        written(route!(PATCH LIST, "Change a list's expiry", sequences::touch, Type::List))
            .body(Content::json::<Lifetime>()),
        written(route!(DELETE LIST, "Delete a list", sequences::delete, Type::List)),
    ]
}

fn sorted_sets() -> [Operation; 7] {
    const SET: &str = "/v1/sorted-sets/{namespace}/{key}";
    const MEMBER: &str = "/v1/sorted-sets/{namespace}/{key}/{*member}";
    let ranked =
        |operation: Operation| operation.responds(200, "Its score", Content::json::<Ranked>());
    [
        pieces(route!(GET SET, "Read members in order of score", sequences::members))
            .takes(SLICE)
            .takes(SCORES)
            .takes(REVERSE),
        pieces(route!(POST SET, "Pop the lowest or highest members", sequences::pop_members))
            .takes(WAIT)
            .body(Content::json::<Pop>()),
        written(
            route!(PATCH SET, "Change a sorted set's expiry", sequences::touch, Type::SortedSet),
        )
        .body(Content::json::<Lifetime>()),
        written(route!(DELETE SET, "Delete a sorted set", sequences::delete, Type::SortedSet)),
        ranked(route!(GET MEMBER, "Read a member's score and rank", sequences::member))
            .takes(REVERSE),
        ranked(route!(PUT MEMBER, "Set a member's score, or add to it", sequences::rescore))
            .takes(TTL)
            .body(Content::json::<ScoreChange>()),
        written(route!(DELETE MEMBER, "Remove a member", sequences::remove_member)),
    ]
}

fn tokens() -> [Operation; 3] {
    [
        route!(GET "/v1/tokens", "List the tokens", operator::tokens).responds(
            200,
            "Their names and rights",
            Content::json::<Tokens>(),
        ),
        route!(POST "/v1/tokens", "Create a token", operator::create_token)
            .body(Content::json::<Token>())
            .responds(200, "The token, this once", Content::json::<NewToken>()),
        route!(DELETE "/v1/tokens/{name}", "Revoke a token", operator::revoke_token).responds(
            204,
            "It is revoked",
            None,
        ),
    ]
}

fn operator() -> [Operation; 9] {
    let native = Content::Media(operator::MESSAGE_PACK);
    [
        route!(GET "/metrics", "This node's metrics, for Prometheus", operator::metrics).responds(
            200,
            "In its text format",
            TEXT,
        ),
        route!(GET "/v1/insight", "Traffic, and the hottest and largest keys", operator::insight)
            .responds(
                200,
                "From every node that is up",
                Content::json::<Insight>(),
            ),
        route!(POST "/v1/native", "Send one request of the QUIC API", operator::native)
            .body(native)
            .responds(200, "Its answer", native),
        route!(GET "/openapi.json", "This description", describe_api)
            .public()
            .responds(200, "OpenAPI 3.1", Content::Media("application/json")),
        route!(GET "/v1/access", "Show what the caller may do", operator::access).responds(
            200,
            "The token that limits it",
            Content::json::<Rights>(),
        ),
        route!(GET "/", "The dashboard", dashboard::page)
            .public()
            .responds(200, "Its page", Content::Media("text/html")),
        route!(GET "/dashboard/{file}", "A file of the dashboard", dashboard::file)
            .public()
            .responds(200, "A script or a style sheet", BYTES),
        route!(GET "/dashboard.css", "The dashboard's style sheet", dashboard::style)
            .public()
            .responds(200, "The style sheet", Content::Media("text/css")),
        route!(GET "/dashboard.js", "The dashboard's script", dashboard::script)
            .public()
            .responds(
                200,
                "A module that starts it",
                Content::Media("text/javascript"),
            ),
    ]
}

/// Adds the response that holds items of a list or members of a sorted set.
fn pieces(operation: Operation) -> Operation {
    operation.responds(200, "What was read or popped", Content::json::<Pieces>())
}

fn namespaces() -> [Operation; 4] {
    const ONE: &str = "/v1/namespaces/{namespace}";
    let settings = Content::json::<NamespaceSettings>();
    [
        route!(GET "/v1/namespaces", "List the namespaces", namespaces::list).responds(
            200,
            "All of them",
            Content::json::<Namespaces>(),
        ),
        route!(GET ONE, "Show a namespace", namespaces::show).responds(200, "Its settings", settings),
        route!(PUT ONE, "Create a namespace, or change the settings that are given", namespaces::put)
            .body(settings)
            .responds(200, "All its settings", settings),
        route!(DELETE ONE, "Drop a namespace and its data", namespaces::drop).responds(
            204,
            "It is gone",
            None,
        ),
    ]
}

fn cluster() -> [Operation; 10] {
    let change = |operation: Operation| {
        operation
            .takes(MEMBERSHIP_CHANGE)
            .responds(200, "Its plan", Content::json::<Plan>())
    };
    [
        route!(GET "/healthz", "Whether the process is up", cluster::health)
            .public()
            .responds(200, "It is", TEXT),
        route!(GET "/readyz", "Whether the node is a member and has caught up", cluster::ready)
            .public()
            .responds(200, "It is", TEXT),
        route!(GET "/v1/cluster", "Show the members", cluster::status).responds(
            200,
            "As this node sees them",
            Content::json::<ClusterStatus>(),
        ),
        route!(GET "/v1/cluster/check", "Whether a node can be stopped safely", cluster::check)
            .takes(NODE)
            .responds(200, "The verdict", Content::json::<Check>()),
        change(route!(POST "/v1/cluster/join", "Have this empty node join another cluster", cluster::join))
            .takes(SEED),
        change(route!(POST "/v1/cluster/leave", "Retire a live node", cluster::leave)).takes(NODE),
        change(route!(POST "/v1/cluster/remove", "Drop a dead node", cluster::remove))
            .takes(NODE)
            .takes(FORCE),
        change(route!(POST "/v1/cluster/replicas", "Give a namespace another N, or other regions", cluster::replicas))
            .takes(REPLICAS),
        change(route!(POST "/v1/cluster/abort", "Give up the change that is under way", cluster::abort)),
        change(route!(POST "/v1/cluster/recover", "Take back quarantined records that no replica holds", cluster::recover)),
    ]
}

/// Adds the response of a write that returns nothing.
fn written(operation: Operation) -> Operation {
    operation.responds(204, "W nodes have it on disk", None)
}

/// Adds the parameters and the response of a paged listing.
fn listing(operation: Operation) -> Operation {
    operation
        .takes(BOUNDS)
        .takes(PAGING)
        .responds(200, "One page", Content::json::<JsonPage>())
}

/// This handler is here, and not with the others, because it reads the list of routes.
async fn describe_api(call: Call<'_>) -> Result<Response, Error> {
    call.json(&openapi::describe(&all()))
}
