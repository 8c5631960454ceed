"""Random Redis commands, with arguments near the edges."""

from collections.abc import Container
from random import Random

# Each command with a pattern for its arguments. A word in lower case is drawn from POOLS. `a|b` is either,
# with `,` for a space. `?` makes a word optional and `*` repeats it.
PATTERNS = """
DEL key key*; UNLINK key key*; EXISTS key key*; TOUCH key key*; TYPE key; PERSIST key; DBSIZE
EXPIRE key secs when?; PEXPIRE key millis when?; EXPIREAT key at when?; PEXPIREAT key atms when?
TTL key; PTTL key; EXPIRETIME key; PEXPIRETIME key; KEYS glob; RANDOMKEY
SCAN 0 MATCH,glob? TYPE,type?; RENAME key key; RENAMENX key key; COPY key key REPLACE?
GET str; STRLEN str; GETRANGE str int int; SUBSTR str int int; GETDEL str; DELIFEQ str val
SET str val NX|XX|IFEQ,val? GET? ttl|KEEPTTL?; SET str val; SET key val NX|XX?
SETNX str val; GETSET str val; SETEX str secs val; PSETEX str millis val
GETEX str ttl|PERSIST?; SETRANGE str small val; APPEND str val
INCR str; DECR str; INCRBY str int; DECRBY str int; INCRBYFLOAT str|flt wide
MGET key key*; MSET str val str,val*; MSETNX str val str,val*
MSETEX 2 str val str val NX|XX? ttl|KEEPTTL?; LCS str str LEN|IDX? MINMATCHLEN,small? WITHMATCHLEN?
GETBIT str small; SETBIT str small bit; BITCOUNT str int,int|int,int,unit?
BITPOS str bit int|int,int|int,int,unit?; BITOP AND|OR|XOR|NOT str str str*
BITFIELD str GET,width,small|SET,width,small,int|INCRBY,width,small,int|OVERFLOW,wrap*
BITFIELD_RO str GET,width,small*
HSET hash name val name,val*; HMSET hash name val; HSETNX hash name val; HGET hash name
HEXISTS hash name; HSTRLEN hash name; HMGET hash name name*; HDEL hash name name*; HGETALL hash
HKEYS hash; HVALS hash; HLEN hash; HINCRBY hash name int; HINCRBYFLOAT hash name wide
HRANDFIELD hash; HRANDFIELD hash many WITHVALUES?; HSCAN hash 0 MATCH,glob? NOVALUES?
HEXPIRE hash secs when? fields; HPEXPIRE hash millis when? fields; HEXPIREAT hash at when? fields
HPEXPIREAT hash atms when? fields; HPERSIST hash fields; HTTL hash fields; HPTTL hash fields
HEXPIRETIME hash fields; HPEXPIRETIME hash fields; HGETDEL hash fields
HGETEX hash ttl|PERSIST? fields; HSETEX hash NX|XX? FNX|FXX? ttl|KEEPTTL? FIELDS 2 name val name val
SADD set name name*; SADD set name name*; SREM set name name*; SISMEMBER set name
SMISMEMBER set name name*; SMEMBERS set; SCARD set; SPOP set many?; SRANDMEMBER set many?
SMOVE set set name; SINTER set set*; SUNION set set*; SDIFF set set*; SINTERSTORE set set set*
SUNIONSTORE set set set*; SDIFFSTORE set set set*; SINTERCARD 2 set set LIMIT,small?
SSCAN set 0 MATCH,glob?
ZADD zset NX|XX? GT|LT? CH? INCR? score name score,name*; ZADD zset score name score,name*
ZADD lex 0 name 0,name*; ZINCRBY zset score name; ZREM zset name name*; ZSCORE zset name
ZMSCORE zset name name*; ZCARD zset; ZCOUNT zset bound bound; ZLEXCOUNT lex edge edge
ZRANK zset name WITHSCORE?; ZREVRANK zset name WITHSCORE?; ZRANGE zset int int REV? WITHSCORES?
ZRANGE zset bound bound BYSCORE REV? LIMIT,small,small? WITHSCORES?
ZRANGE lex edge edge BYLEX REV? LIMIT,small,small?; ZREVRANGE zset int int WITHSCORES?
ZRANGEBYSCORE zset bound bound WITHSCORES? LIMIT,small,small?
ZREVRANGEBYSCORE zset bound bound WITHSCORES? LIMIT,small,small?
ZRANGEBYLEX lex edge edge LIMIT,small,small?; ZREVRANGEBYLEX lex edge edge LIMIT,small,small?
ZRANGESTORE zset zset int int REV?; ZREMRANGEBYRANK zset int int; ZREMRANGEBYSCORE zset bound bound
ZREMRANGEBYLEX lex edge edge; ZPOPMIN zset small?; ZPOPMAX zset small?
ZMPOP 2 zset zset MIN|MAX COUNT,small?; ZRANDMEMBER zset
ZRANDMEMBER zset many WITHSCORES?; ZSCAN zset 0 MATCH,glob?
ZUNION 2 zset zset|set WEIGHTS,float,float? AGGREGATE,how? WITHSCORES?
ZINTER 2 zset zset|set WEIGHTS,float,float? AGGREGATE,how? WITHSCORES?; ZDIFF 2 zset zset WITHSCORES?
ZINTERCARD 2 zset zset LIMIT,small?; ZUNIONSTORE zset 2 zset zset AGGREGATE,how?
ZINTERSTORE zset 2 zset zset AGGREGATE,how?; ZDIFFSTORE zset 2 zset zset
LPUSH list val val*; RPUSH list val val*; RPUSH list val val*; LPUSHX list val; RPUSHX list val
LPOP list small?; RPOP list small?; LMPOP 2 list list side COUNT,small?; LLEN list; LRANGE list int int
LINDEX list int; LPOS list val RANK,int? COUNT,small? MAXLEN,small?; LSET list index val
LINSERT list BEFORE|AFTER val val; LREM list int val; LTRIM list int int; LMOVE list list side side
RPOPLPUSH list list; PING val?; ECHO val; READWRITE; UNWATCH; EVAL script 1 lua val
BLPOP list list* wait; BRPOP list wait; BLMOVE list list side side wait; BRPOPLPUSH list list wait
BLMPOP wait 2 list list side COUNT,small?; BZPOPMIN zset zset? wait; BZPOPMAX zset wait
BZMPOP wait 1 zset MIN|MAX COUNT,small?; PUBLISH name val
PFADD hll name*; PFADD hll val val; PFCOUNT hll hll?; PFMERGE hll hll*
SORT list|set|zset ALPHA ASC|DESC? LIMIT,small,small? GET,lookup* STORE,sorted?
SORT_RO list|zset BY,lookup? DESC? GET,lookup?
XADD stream NOMKSTREAM? trim? newid name val; XADD stream newid name val name,val*; XADD stream newid name val
XTRIM stream trim; XDEL stream id id*; XLEN stream; XRANGE stream from to COUNT,small?
XREVRANGE stream to from COUNT,small?; XSETID stream id ENTRIESADDED,small? MAXDELETEDID,id?
XREAD COUNT,small? BLOCK,1? STREAMS stream,id|stream,stream,id,$|stream,+
XGROUP CREATE stream group id|$|0 MKSTREAM? ENTRIESREAD,small?; XGROUP CREATE stream group 0 MKSTREAM
XGROUP SETID stream group id|$; XGROUP DESTROY stream group
XGROUP CREATECONSUMER|DELCONSUMER stream group reader; XINFO GROUPS stream
XREADGROUP GROUP group reader COUNT,small? BLOCK,1? NOACK? STREAMS stream,>|stream,id|stream,stream,>,>
XREADGROUP GROUP group reader STREAMS stream >; XACK stream group id id*; XPENDING stream group
XCLAIM stream group reader 0 id id* RETRYCOUNT,small? FORCE? JUSTID? LASTID,id?
XAUTOCLAIM stream group reader 0 from COUNT,small? JUSTID?
"""

KEYS = {"str": "s", "hash": "h", "set": "e", "zset": "z", "list": "l", "stream": "x"}
POOLS = {
    "key": [f"{letter}{i}" for letter in KEYS.values() for i in (1, 2)],
    **{kind: [f"{letter}1", f"{letter}2"] for kind, letter in KEYS.items()},
    # Keys of their own: a script needs a string, ranges by name equal scores, and floats long sums.
    "lua": ["lua"],
    "lex": ["lex"],
    "flt": ["flt"],
    # The bytes of a HyperLogLog differ, since Valkey keeps a count among them.
    "hll": ["p1", "p2"],
    "wait": ["0.001", "0.001", "0.001", "-1", "x"],
    "lookup": ["#", "s*", "h1->*", "h*->a", "none"],
    "id": ["0", "1-1", "1-2", "1-3", "2-0", "2-1", "3", "5-0", "9-9", "x"],
    "newid": ["1-*", "1-*", "2-*", "2-*", "3-*", "5-*", "9-*", "2-1", "5", "0-0", "x"],
    "from": ["-", "-", "0", "1-2", "(1-1", "2", "x"],
    "to": ["+", "+", "2", "(2-1", "5-0"],
    "group": ["g1", "g1", "g2"],
    "reader": ["ada", "bob"],
    "val": [
        "",
        "a",
        "b",
        "0",
        "10",
        "-3",
        "007",
        "ohmytext",
        "mynewtext",
        " 1",
        "9223372036854775807",
        "\xff\x00\r\n",
        "x" * 300,
    ],
    "name": ["", "a", "b", "c", "d", "ab", "\xff\x00"],
    "int": [
        "0",
        "0",
        "1",
        "2",
        "5",
        "-1",
        "-1",
        "-2",
        "-100",
        "100",
        "9223372036854775807",
        "-9223372036854775808",
        "x",
        "1.5",
    ],
    "small": ["0", "1", "1", "2", "3", "9", "-1", "-2"],
    "many": ["0", "1", "2", "100", "-1", "-5", "x", "9223372036854775807"],
    # Valkey cuts this one to 32 bits.
    "index": ["0", "1", "2", "-1", "-2", "100", "2147483647", "-2147483648", "x"],
    "wide": [
        "0.1",
        "0.2",
        "-2.25",
        "3e2",
        "1e-17",
        "12345.678",
        "-1e19",
        "0x1f",
        "inf",
        "1e5000",
        "x",
    ],
    "float": ["0", "1", "0.5", "-2.25", "3e2", "x"],
    "score": ["0", "1", "2", "-1", "1.5", "0.1", "1e30", "inf", "-inf", "nan", "x"],
    "bound": ["-inf", "+inf", "-inf", "+inf", "0", "1", "(1", "(0", "2", "-1", "x"],
    "edge": ["-", "+", "-", "+", "[a", "(a", "[c", "(d", "[", "a"],
    "secs": ["S", "S", "S", "0", "-1", "x", "9223372036854775807"],
    "millis": ["MS", "MS", "0", "-1"],
    "at": ["4000000000", "4100000000", "1", "0"],
    "atms": ["4200000000123", "1"],
    "when": ["NX", "XX", "GT", "LT"],
    "glob": ["*", "s*", "?1", "[a-c]*", "[^a]", "a\\b"],
    "type": ["string", "hash", "set", "zset", "list", "stream"],
    "bit": ["0", "1", "1", "2"],
    "unit": ["BIT", "BYTE"],
    "width": ["u8", "i8", "u3", "i64", "u63", "u64"],
    "wrap": ["WRAP", "SAT", "FAIL"],
    "how": ["SUM", "MIN", "MAX"],
    "side": ["LEFT", "RIGHT"],
    "script": [
        "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0",
        "return redis.call('incr', KEYS[1])",
        "return redis.pcall('incrby', KEYS[1], ARGV[1])",
        "return {redis.call('set', KEYS[1], ARGV[1]), 1.5, true, false, 'x'}",
    ],
}
BY_SCRIPTS = {"EVAL", "GET", "SET", "INCR", "APPEND", "DEL", "EXPIRE", "TTL"}
LINES = [
    part.split() for line in PATTERNS.strip().splitlines() for part in line.split(";")
]


def expand(word: str, dice: Random) -> list[str]:
    if word[-1] in "?*":
        times = dice.randrange(2 if word[-1] == "?" else 3)
        return [drawn for _ in range(times) for drawn in expand(word[:-1], dice)]
    if "|" in word:
        return expand(dice.choice(word.split("|")), dice)
    if "," in word:
        return [drawn for part in word.split(",") for drawn in expand(part, dice)]
    if word == "fields":
        return ["FIELDS", "2", *dice.sample(POOLS["name"], 2)]
    if word in KEYS and dice.random() < 0.05:
        word = "key"
    if word == "trim":
        return expand("MAXLEN,small|MAXLEN,=,9|MINID,id", dice)
    if word == "ttl":
        return expand("EX,secs|PX,millis|EXAT,at|PXAT,atms", dice)
    word = dice.choice(POOLS.get(word, [word]))
    # Far apart, so that which of two expires first never depends on when they were sent.
    if word in ("S", "MS"):
        word = str(dice.randrange(1000, 10**7) * (100 if word == "S" else 100_000))
    return [word]


def draw_from(lines: list[list[str]], dice: Random) -> list[str]:
    return [drawn for word in dice.choice(lines) for drawn in expand(word, dice)]


def draw(dice: Random) -> list[str]:
    words = draw_from(LINES, dice)
    # Now and then a command has lost its arguments.
    return words[:1] if dice.random() < 0.01 else words


def draw_block(dice: Random, unfit: Container[str]) -> list[list[str]]:
    """Commands that all name one key. Most suit the type that the key usually has."""
    key = dice.choice([*POOLS["key"], "lua"])
    keys = [*POOLS["key"], "lua", "flt"]
    block: list[list[str]] = []
    for _ in range(dice.randint(1, 7)):
        suits = dice.random() < 0.8
        wanted = [key] if suits else POOLS["key"]
        while True:
            words = draw(dice)
            # A script's key must stay a string.
            is_unfit = words[0] in unfit or (
                key == "lua" and words[0] not in BY_SCRIPTS
            )
            if not is_unfit and set(wanted) & set(words):
                break
        block.append([key if word in keys else word for word in words])
    for extra in (["DEL", key], ["PING"]):
        if dice.random() < 0.25:
            block.insert(dice.randint(0, len(block)), extra)
    return block
