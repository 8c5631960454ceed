// Starts a node in this process, and uses it directly and as a client.
//
//     cc example.c $(pkg-config --cflags --libs ringkv) && ./a.out DATA_DIR 127.0.0.1:7400

#include <ringkv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The bytes of a string, and how many they are.
#define BYTES(text) (const uint8_t *)(text), strlen(text)
#define CHECK(holds) check(holds, __LINE__)

static void check(bool holds, int line) {
    if (!holds) {
        fprintf(stderr, "line %d does not hold; the last error is: %s\n", line, ringkv_last_error());
        exit(1);
    }
}

static bool equals(ringkv_bytes bytes, const char *text) {
    return bytes.len == strlen(text) && memcmp(bytes.data, text, bytes.len) == 0;
}

// Two writes that have not seen each other both stay, until a third replaces them.
static void merge_siblings(ringkv *db) {
    ringkv_read *read;
    CHECK(ringkv_get(db, NULL, BYTES("cart"), &read) == RINGKV_OK && read->count == 0);
    CHECK(ringkv_put(db, NULL, BYTES("cart"), BYTES("tea"), read->context, 0) == RINGKV_OK);
    CHECK(ringkv_put(db, NULL, BYTES("cart"), BYTES("milk"), read->context, 0) == RINGKV_OK);
    ringkv_read_free(read);

    CHECK(ringkv_get(db, NULL, BYTES("cart"), &read) == RINGKV_OK && read->count == 2);
    CHECK(equals(read->versions[0].value, "tea") && equals(read->versions[1].value, "milk"));
    CHECK(ringkv_put(db, NULL, BYTES("cart"), BYTES("tea, milk"), read->context, 0) == RINGKV_OK);
    ringkv_read_free(read);
}

static void take_lock(ringkv *db) {
    CHECK(ringkv_put_if(db, NULL, BYTES("lock"), BYTES("mine"), NULL, 60000) == RINGKV_OK);
    CHECK(ringkv_put_if(db, NULL, BYTES("lock"), BYTES("yours"), NULL, 60000) == RINGKV_CONDITION_FAILED);

    ringkv_read *read;
    CHECK(ringkv_get(db, NULL, BYTES("lock"), &read) == RINGKV_OK && read->count == 1);
    CHECK(ringkv_put_if(db, NULL, BYTES("lock"), BYTES("yours"), read->versions[0].etag, 60000) == RINGKV_OK);
    ringkv_read_free(read);
}

static size_t print_keys(ringkv *db) {
    size_t count = 0;
    ringkv_page *page = NULL;
    do {
        ringkv_page *next;
        CHECK(ringkv_scan(db, NULL, NULL, 0, page ? page->cursor : NULL, 1, &next) == RINGKV_OK);
        ringkv_page_free(page);
        page = next;
        for (size_t i = 0; i < page->count; i++, count++) {
            printf("%.*s\n", (int)page->keys[i].len, (const char *)page->keys[i].data);
        }
    } while (page->cursor);
    ringkv_page_free(page);
    return count;
}

// A mistake is an error, with its cause in words.
static void make_mistakes(ringkv *db) {
    ringkv_read *read;
    CHECK(ringkv_get(db, "nowhere", BYTES("cart"), &read) == RINGKV_BAD_ARGUMENT && read == NULL);
    CHECK(strstr(ringkv_last_error(), "nowhere") != NULL);
    CHECK(ringkv_get(NULL, NULL, BYTES("cart"), &read) == RINGKV_BAD_ARGUMENT);
    CHECK(ringkv_put(db, NULL, NULL, 4, BYTES("tea"), NULL, 0) == RINGKV_BAD_ARGUMENT);
    CHECK(ringkv_delete(db, NULL, BYTES("cart"), "no context") == RINGKV_BAD_ARGUMENT);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    ringkv *node, *client;
    CHECK(ringkv_start(argv[1], argv[2], &node) == RINGKV_OK);
    merge_siblings(node);

    char ca_file[4096];
    snprintf(ca_file, sizeof ca_file, "%s/ca.pem", argv[1]);
    CHECK(ringkv_connect(argv[2], ca_file, NULL, &client) == RINGKV_OK);
    take_lock(client);
    CHECK(print_keys(client) == 2);
    make_mistakes(client);
    CHECK(ringkv_delete(client, NULL, BYTES("lock"), NULL) == RINGKV_OK);
    ringkv_close(client);
    ringkv_close(node);

    bool has_cart, has_lock;
    CHECK(ringkv_start(argv[1], argv[2], &node) == RINGKV_OK);
    CHECK(ringkv_exists(node, NULL, BYTES("cart"), &has_cart) == RINGKV_OK && has_cart);
    CHECK(ringkv_exists(node, NULL, BYTES("lock"), &has_lock) == RINGKV_OK && !has_lock);
    ringkv_close(node);
    return 0;
}
