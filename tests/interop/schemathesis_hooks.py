"""The body of /v1/native is drawn as raw bytes."""

import schemathesis

schemathesis.serializer.alias("application/vnd.msgpack", "application/octet-stream")
