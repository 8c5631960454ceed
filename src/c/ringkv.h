// libringkv: a node of ringkv in this process, or a client of a cluster.
//
// - Every call blocks until it has its answer. Any number of threads may share one handle.
// - Arguments are only borrowed for the call. Text is UTF-8 that ends in NUL. Keys and values are any bytes, and may
//   be NULL if their length is 0.
// - A `space` is the name of a namespace, or NULL for `default`.
// - What a call stores in `*out` is the caller's, to be given once to the function that frees it. After a failure,
//   `*out` is NULL.
// - A handle does not work in the child of a fork.
//
// This file is generated from the library's source.

#ifndef RINGKV_H
#define RINGKV_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What came of a call. After any but `RINGKV_OUTCOME_UNKNOWN`, a failed write has changed nothing.
typedef enum ringkv_status {
  RINGKV_OK = 0,
  // An argument or a setting is wrong, or over its limit.
  RINGKV_BAD_ARGUMENT = 1,
  // The condition of `ringkv_put_if` does not hold.
  RINGKV_CONDITION_FAILED = 2,
  // Too few nodes could serve the call now. It can be repeated.
  RINGKV_UNAVAILABLE = 3,
  // The write may have taken effect, or may yet.
  RINGKV_OUTCOME_UNKNOWN = 4,
  // The token is missing or unknown, or does not allow this.
  RINGKV_DENIED = 5,
  // Any other failure.
  RINGKV_FAILED = 6,
} ringkv_status;

// A node in this process, or a connection to a cluster.
typedef struct ringkv ringkv;

// Bytes, with no NUL at their end.
typedef struct ringkv_bytes {
  const uint8_t *data;
  size_t len;
} ringkv_bytes;

// One version of a value.
typedef struct ringkv_version {
  struct ringkv_bytes value;
  // Names it, for `ringkv_put_if`.
  const char *etag;
} ringkv_version;

// The answer to `ringkv_get`. All that it points to is valid until it is freed.
typedef struct ringkv_read {
  // None if the key is absent, and several siblings if writes were concurrent. The latest is last.
  const struct ringkv_version *versions;
  size_t count;
  // Give this to a put or delete to replace exactly these versions.
  const char *context;
} ringkv_read;

// The answer to `ringkv_scan`. All that it points to is valid until it is freed.
typedef struct ringkv_page {
  // A page may be empty and still not the last.
  const struct ringkv_bytes *keys;
  size_t count;
  // Leads to the next page. It is NULL on the last.
  const char *cursor;
} ringkv_page;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Starts a node that keeps its data in `data_dir`, and founds a cluster of one if that is empty. It listens for
// peers and clients at the UDP address `quic`, or with NULL at a free port on loopback.
enum ringkv_status ringkv_start(const char *data_dir,
                                const char *quic,
                                struct ringkv **out);

// Starts a node from the file that `ringkv serve --config` takes, which may have it join a cluster. It waits for up
// to a minute until the node has caught up.
enum ringkv_status ringkv_start_from_file(const char *config_file,
                                          struct ringkv **out);

// Connects to a cluster. `seeds` are the QUIC addresses of some nodes, with commas between them. `ca_file` names the
// `ca.pem` of any node's data directory. `token` may be NULL where none is needed.
enum ringkv_status ringkv_connect(const char *seeds,
                                  const char *ca_file,
                                  const char *token,
                                  struct ringkv **out);

// Stops the node or ends the connection, and frees the handle. No other call on it may be under way. What was read
// through it stays valid. NULL is ignored.
void ringkv_close(struct ringkv *handle);

// Reads every version of a key. An absent key is no failure, and has none. Free it with `ringkv_read_free`.
enum ringkv_status ringkv_get(const struct ringkv *handle,
                              const char *space,
                              const uint8_t *key,
                              size_t key_len,
                              struct ringkv_read **out);

// Tells whether the key holds anything, of any type.
enum ringkv_status ringkv_exists(const struct ringkv *handle,
                                 const char *space,
                                 const uint8_t *key,
                                 size_t key_len,
                                 bool *exists);

// Replaces the versions that a read's `context` saw, or with NULL whatever a read would return. The value expires
// after `ttl_ms` milliseconds, or with 0 as its namespace says.
enum ringkv_status ringkv_put(const struct ringkv *handle,
                              const char *space,
                              const uint8_t *key,
                              size_t key_len,
                              const uint8_t *value,
                              size_t value_len,
                              const char *context,
                              uint64_t ttl_ms);

// Puts the value only if the key's one version has this `etag`, or with NULL only if the key is absent. Otherwise it
// gives `RINGKV_CONDITION_FAILED`. Of racing calls with the same condition, at most one succeeds.
enum ringkv_status ringkv_put_if(const struct ringkv *handle,
                                 const char *space,
                                 const uint8_t *key,
                                 size_t key_len,
                                 const uint8_t *value,
                                 size_t value_len,
                                 const char *etag,
                                 uint64_t ttl_ms);

// Removes the versions that a read's `context` saw, or with NULL whatever a read would return.
enum ringkv_status ringkv_delete(const struct ringkv *handle,
                                 const char *space,
                                 const uint8_t *key,
                                 size_t key_len,
                                 const char *context);

// Lists one page of the keys that begin with `prefix`, in byte order. `cursor` is that of the page before, or NULL
// for the first. `limit` is up to 10,000, and 0 means 1,000. Free it with `ringkv_page_free`.
enum ringkv_status ringkv_scan(const struct ringkv *handle,
                               const char *space,
                               const uint8_t *prefix,
                               size_t prefix_len,
                               const char *cursor,
                               size_t limit,
                               struct ringkv_page **out);

// Frees the answer to `ringkv_get`. NULL is ignored.
void ringkv_read_free(struct ringkv_read *read);

// Frees the answer to `ringkv_scan`. NULL is ignored.
void ringkv_page_free(struct ringkv_page *page);

// Why this thread's last failed call has failed, in words. It is never NULL, and is valid until the thread's next
// call.
const char *ringkv_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RINGKV_H */
