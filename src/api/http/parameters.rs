//! The query parameters and headers that requests take, and the headers that responses give.

pub(super) struct Parameter {
    pub name: &'static str,
    pub place: Place,
    pub value_type: ValueType,
    pub meaning: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Query,
    RequiredQuery,
    Header,
}

#[derive(Clone, Copy)]
pub(super) enum ValueType {
    Flag,
    Integer,
    /// Holds an example, or `""` for none.
    Text(&'static str),
}

const fn query(name: &'static str, value_type: ValueType, meaning: &'static str) -> Parameter {
    Parameter {
        name,
        place: Place::Query,
        value_type,
        meaning,
    }
}

const fn required(name: &'static str, example: &'static str, meaning: &'static str) -> Parameter {
    Parameter {
        name,
        place: Place::RequiredQuery,
        value_type: ValueType::Text(example),
        meaning,
    }
}

const fn header(name: &'static str, example: &'static str, meaning: &'static str) -> Parameter {
    Parameter {
        name,
        place: Place::Header,
        value_type: ValueType::Text(example),
        meaning,
    }
}

pub(super) static QUORUMS: &[Parameter] = &[
    query(
        "r",
        ValueType::Text("quorum"),
        "Replicas that must answer a read: one, quorum, all, a number, local_quorum or each_quorum",
    ),
    query(
        "w",
        ValueType::Text("quorum"),
        "Replicas that must have a write on disk",
    ),
    query(
        "sloppy",
        ValueType::Flag,
        "Lets fallback nodes take the place of replicas that are down",
    ),
    query("timeout", ValueType::Text("2s"), "The deadline, up to 5m"),
];

pub(super) static TTL: &[Parameter] = &[query(
    "ttl",
    ValueType::Text("30m"),
    "How long what is written lives: a time, seconds, or none",
)];

pub(super) static CONTEXT_HEADER: &[Parameter] = &[header(
    "Ringkv-Context",
    "",
    "Replaces only the versions that this context saw",
)];

pub(super) static IDEMPOTENCY: &[Parameter] = &[
    header(
        "Idempotency-Key",
        "",
        "A repeat within ten minutes gets the first answer. A write that cannot honour it is refused",
    ),
    query(
        "idempotency_key",
        ValueType::Text(""),
        "In place of the header Idempotency-Key, which release 1 would ignore",
    ),
];

pub(super) static CONDITIONS: &[Parameter] = &[
    header(
        "If-Match",
        "*",
        "Only if the value exists, or has one of these ETags",
    ),
    header("If-None-Match", "*", "Only if the value does not exist"),
];

pub(super) static SLICE: &[Parameter] = &[
    query(
        "offset",
        ValueType::Integer,
        "How many to skip. In a list, less than 0 counts from the end",
    ),
    query(
        "limit",
        ValueType::Integer,
        "The most to give: 1,000 by default",
    ),
];

pub(super) static SCORES: &[Parameter] = &[
    query("min", ValueType::Text("0"), "The lowest score"),
    query("max", ValueType::Text("inf"), "The highest score"),
];

pub(super) static REVERSE: &[Parameter] = &[query(
    "reverse",
    ValueType::Flag,
    "From the highest score down",
)];

pub(super) static PAGING: &[Parameter] = &[
    query(
        "limit",
        ValueType::Integer,
        "The most items in a page: 1,000 by default",
    ),
    query(
        "cursor",
        ValueType::Text(""),
        "The cursor of the previous page",
    ),
];

pub(super) static BOUNDS: &[Parameter] = &[
    query(
        "prefix",
        ValueType::Text(""),
        "Only names that begin with this",
    ),
    query("start", ValueType::Text(""), "The lowest name"),
    query("end", ValueType::Text(""), "Only names below this"),
    query("reverse", ValueType::Flag, "From the highest name down"),
    query("values", ValueType::Flag, "Brings the plain values of keys"),
];

pub(super) static WAIT: &[Parameter] = &[query(
    "wait",
    ValueType::Text("10ms"),
    "How long to wait for a value that If-None-Match does not name, or for an item to pop. Five minutes at most",
)];

pub(super) static FEED: &[Parameter] = &[
    query(
        "cursor",
        ValueType::Text(""),
        "The cursor of the previous page. Without one the feed starts now",
    ),
    header(
        "Last-Event-ID",
        "",
        "In place of cursor, to resume a stream of events",
    ),
    query(
        "prefix",
        ValueType::Text(""),
        "Only keys that begin with this",
    ),
    query("values", ValueType::Flag, "Brings the plain values of keys"),
    query(
        "limit",
        ValueType::Integer,
        "The most keys in a page: 1,000 by default",
    ),
    query(
        "wait",
        ValueType::Text("10ms"),
        "How long to wait while nothing has changed. Five minutes at most",
    ),
    query(
        "timeout",
        ValueType::Text("2s"),
        "The deadline of each look at the feed, up to 5m",
    ),
];

pub(super) static VALUE_READ: &[Parameter] = &[
    query(
        "sibling",
        ValueType::Text(""),
        "Only the sibling with this ETag, without its quotes",
    ),
    query(
        "at",
        ValueType::Text("2030-01-31T12:00:00Z"),
        "Reads the version that was the newest at this time",
    ),
    query(
        "history",
        ValueType::Flag,
        "Lists the versions that the namespace keeps, newest first",
    ),
    query(
        "linearizable",
        ValueType::Flag,
        "Reads in the one order of the key's conditional writes",
    ),
    header(
        "If-Match",
        "*",
        "Answers 412 unless the value has one of these ETags",
    ),
    header(
        "If-None-Match",
        "",
        "Answers 304 if the value has one of these ETags",
    ),
    header("Range", "bytes=0-99", "One range of the value's bytes"),
];

pub(super) static MEMBERSHIP_CHANGE: &[Parameter] = &[
    query("dry_run", ValueType::Flag, "Only plans"),
    query("wait", ValueType::Flag, "Answers once the ring has settled"),
];

pub(super) static NODE: &[Parameter] = &[required("name", "n1", "A member's name")];
pub(super) static SEED: &[Parameter] = &[required(
    "seed",
    "kv1:7400",
    "The QUIC address of a member of the other cluster",
)];
pub(super) static REPLICAS: &[Parameter] = &[
    required("namespace", "default", "The namespace's name"),
    query("n", ValueType::Integer, "Replicas of each key"),
    query(
        "regions",
        ValueType::Text("eu=3,us=3"),
        "Replicas in each region, or none for the home region alone",
    ),
];
pub(super) static FORCE: &[Parameter] = &[query(
    "force",
    ValueType::Flag,
    "Goes ahead even where data may be lost",
)];

pub(super) static OF_KEY: &[Parameter] = &[
    header(
        "Ringkv-Context",
        "",
        "The causal context, for the next write to send back",
    ),
    header("ETag", "", "Names this version, for If-Match"),
    header(
        "Ringkv-Revision",
        "",
        "Rises with each conditional write to the key",
    ),
    header(
        "Ringkv-Sloppy",
        "true",
        "A fallback counted toward the quorum",
    ),
];

pub(super) static OF_VALUE: &[Parameter] = &[
    header(
        "Ringkv-Expires",
        "2030-01-31T12:00:00Z",
        "When the value expires",
    ),
    header(
        "Content-Range",
        "bytes 0-99/200",
        "Which of the value's bytes these are",
    ),
];

pub(super) static OF_ERROR: &[Parameter] = &[header(
    "Retry-After",
    "1",
    "Nothing has changed, and a retry after so many seconds may succeed",
)];
