// The JSON of the HTTP API, as far as the dashboard reads it. Only the type checker reads this file.

export interface Member {
  name: string;
  alive: boolean;
  state: string;
  zone: string | null;
  share: number;
  records: number | null;
  hints: number | null;
  transfer: { done: number; total: number; bytes: number } | null;
  clock_offset_seconds?: number;
  region?: string;
}

export interface Region {
  name: string;
  nodes: number;
  alive: number;
  round_trip_seconds: number | null;
  behind_seconds: number | null;
}

export interface Status {
  settled: boolean;
  epoch: number;
  node: string;
  partitions: number;
  replicas: number;
  nodes: Member[];
  waiting: string[];
  regions?: Region[];
}

export interface Traffic {
  name: string;
  requests: number;
  failures: number;
  latencies: number[];
}

export interface Notable {
  namespace: string;
  key?: string;
  key_base64?: string;
  amount: number;
}

export interface Insight {
  latency_bounds: number[];
  traffic: Traffic[];
  hottest: Notable[];
  largest: Notable[];
}

export interface Token {
  name: string;
  access: "read" | "write" | "admin";
  namespaces: string[];
  prefix?: string | null;
  families?: string[];
}

export interface Namespace {
  storage?: "disk" | "memory";
  ttl?: string | null;
  history?: number | string | null;
}

export interface Summary {
  type: string | null;
  expires: string | null;
}

export interface Entry {
  value?: string;
  value_base64?: string;
  content_type?: string;
  expires?: string;
  large?: { size: number };
}

/** A key, a field, a member or a list's item. */
export interface Item extends Entry {
  key?: string;
  key_base64?: string;
  type?: string;
  field?: string;
  field_base64?: string;
  member?: string;
  member_base64?: string;
  score?: number | string;
  siblings?: Entry[];
  context?: string;
}

export interface Replica {
  name: string;
  alive: boolean;
  versions: number;
  digest: string | null;
}

export interface Index {
  name: string;
  path: string;
  type: string;
  prefix?: string;
  ready: boolean;
  progress: number;
  unindexed?: number;
  more_unindexed?: boolean;
}
