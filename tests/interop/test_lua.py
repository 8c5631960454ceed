"""The same scripts go to ringkv and to Valkey, and the replies must agree."""

import socket
import unittest
from random import Random

from nodes import cluster
from test_differential import Connection, valkey

# Shows all of an expression's results, with their types. Of an error it shows only that there was one.
SHOW = """
local function show(value)
  if type(value) == 'number' then return string.format('%%.17g', value) end
  if type(value) == 'string' then return string.format('%%q', value) end
  if value == cjson.null then return 'null' end
  if type(value) ~= 'table' then return tostring(value) end
  local items = {}
  for key, item in pairs(value) do items[#items + 1] = show(key) .. '=' .. show(item) end
  table.sort(items)
  return '{' .. table.concat(items, ',') .. '}'
end
local function all(succeeded, ...) return succeeded and show({n = select('#', ...), ...}) or 'error' end
local function matches(s, p)
  local found = {} for a, b in s:gmatch(p) do found[#found + 1] = {a, b} end return found
end
return all(pcall(function() return %s end))
"""

EXPRESSIONS = r"""
0.1 + 0.2 .. '', 1e15 .. '', 2^53 .. '', 1e100 .. '', 1798761600123 .. '', tostring(-0.0), 10 / 2 .. ''
unpack({1, 2, 3}, -1, 2), unpack({1, 2, 3}, 2.7), unpack({1, nil, 3}, '1', 3)
unpack({1, 2, 3}, 0, 2147483647)
(function(t) table.insert(t, 1, 0) table.insert(t, 9, 9) table.insert(t, -1, 7) return t end)({1, 2})
(function(t) return {table.remove(t, 1)}, {table.remove(t, 7)}, {table.remove(t)}, t end)({1, 2, 3, 4})
table.insert({}, 1, 2, 3)
(function(t) table.sort(t) return t end)({3, 1, 2})
table.sort({1, 'a'})
('ab'):rep(2.9), (''):rep(1e9), ('a'):rep(-1)
pcall(error, 'text', 0)
{pcall(error, {code = 1})}
pcall(redis.call, 'incrby', KEYS[1], 'x')
redis.pcall('incrby', KEYS[1], 'x').err
xpcall(function() error('a', 0) end, function(e) return e .. 'b' end)
xpcall(function() return 1, 2 end, error)
setmetatable({}, {__index = function(_, k) return k end}).x, rawequal(1, 1), rawget({5}, 1)
('a.b'):find('.', 1, true), ('abc'):find('', 10), ('abc'):find('b', -10), ('a\0b'):find('\0')
('k=v, x=y'):gsub('(%w+)=(%w+)', '%2=%1 %0 %% %.'), ('abc'):gsub('', '-'), ('aaa'):gsub('^a', 'b')
('abc'):gsub('%w', {a = 1, b = false}), ('abc'):gsub('%w', function(c) return c:upper() end, 2)
('abc'):gsub('%w', function() return {} end)
{pcall(string.gsub, 'a', 'a', function() error({code = 2}) end)}
('abc'):gsub('()b', '%1'), ('THE (quick) fox'):find('%((%a+)%)'), ('x(a(b))y'):match('%b()')
('THE (quick) fox'):gsub('%f[%a]%a+', '<%0>'), ('abab'):match('(a.)%1'), matches('a^a', '^a')
bit.tobit(2^32 + 5), bit.tobit(-1.5), bit.tobit(2.5), bit.bnot(0), bit.bswap(0x12345678)
bit.band(0xff, 0x0f, 7), bit.bor(1, '2', 4), bit.bxor(0xffffffff, 1), bit.lshift(1, 33)
bit.rshift(-1, 28), bit.arshift(-256, 4), bit.rol(0x80000001, 1), bit.ror(1, -1)
bit.tohex(255), bit.tohex(-1, -4), bit.tohex(0x1234, 2), bit.tohex(1, 20), bit.tohex(65535, -2147483648)
bit.band()
cjson.encode({1, 'a', true, {}, {b = cjson.null}, 1e15, 0.1, -2.5e-9, 1 / 3})
cjson.encode('/"\\\0\1\8\9\10\12\13\127\200é'), cjson.encode(nil), cjson.encode({[2] = 1}), cjson.encode({[1.5] = 1})
cjson.encode({[100] = 1})
cjson.encode(0 / 0)
cjson.encode({[true] = 1})
cjson.encode(type)
cjson.decode(' {"a": [1, -2.5e3, null, false, {}], "b": "\\u00e9\\ud83d\\ude00\\n\\/\200"} ')
cjson.decode('12345678901234567890'), cjson.decode('"\\u0000"'), cjson.decode('[[]]')
cjson.decode('[1,]')
cjson.decode('{"a":1,}')
cjson.decode('[1] 2')
cjson.decode('"\\ud83d"')
cjson.decode('"open')
cjson.decode('')
cmsgpack.pack(0, 127, 128, 65536, 2^32, -1, -33, -2^31 - 1, 0.5, 0.1, 2^63, 1 / 0, nil, true, type)
cmsgpack.pack('', ('a'):rep(32), ('a'):rep(256), {}, {1, {2}}, {a = 1}, {[2] = 1})
(function(t) t[1] = t return cmsgpack.pack(t) end)({})
cmsgpack.unpack(cmsgpack.pack(1, -200, 2^40, 0.1, 0.5, 'a\255', {1, {b = false}}, nil))
cmsgpack.unpack_one('\1\2', 1)
cmsgpack.unpack_limit('\1\2\3', 2)
cmsgpack.unpack('\146\1')
cmsgpack.unpack('\193')
cmsgpack.pack()
struct.pack('>bBhHiIlL', -1, 255, -2, 258, -3, 4, -5, 2^40), struct.pack('<i3I7fd', -2, 1, 0.5, 0.1)
struct.pack('!4bi!bdxc2c0s', 1, 2, 3, 4, 'abc', 'de', 'f'), struct.size('!4bi2hd c3x')
struct.unpack('>bBhHi3', '\255\255\255\254\1\2\255\255\253')
struct.unpack('Bc0s<d', '\2abc\0' .. struct.pack('d', 0.1))
struct.unpack('B', 'ab', 2)
struct.unpack('c1c0', '3abcd')
struct.unpack('i', 'ab')
struct.pack('c3', 'ab')
struct.pack('!3b', 1)
struct.size('s')
redis.sha1hex(''), redis.status_reply('a'), redis.LOG_WARNING, redis.replicate_commands()
redis.log(redis.LOG_DEBUG, 'a', 1) == nil, redis.call('ping'), redis.call('get', KEYS[1])
redis.setresp(4)
"""

SCRIPTS = [
    "return {{double = 1.5}, {map = {a = 1}}, {set = {b = true}}, true, false}",
    "redis.setresp(3) return {true, false, redis.call('get', KEYS[1]) == nil}",
    "#!lua\nreturn 1",
    "#!lua flags=no-writes,allow-oom\nreturn redis.pcall('set', KEYS[1], 1).err",
    "#!lua flags=unknown\nreturn 1",
    "#!lua name=x\nreturn 1",
    "#!lua",
]

ITEMS = ["a", "b", ".", "%a", "%d", "%S", "%p", "[ab]", "[^a]", "[]%d-]", "[0-a]", "%."]
PIECES = ["()", "%b()", "%f[%a]", "%f[^a]", "$", "^", "(a*)%1"]


def draw_pattern(dice, depth=0):
    pattern = ""
    for _ in range(dice.randint(0, 4)):
        if depth < 2 and dice.random() < 0.2:
            pattern += f"({draw_pattern(dice, depth + 1)})"
        elif depth == 0 and dice.random() < 0.2:
            pattern += dice.choice(PIECES)
        else:
            pattern += dice.choice(ITEMS) + dice.choice(["", "", "*", "+", "-", "?"])
    return pattern


class Lua(unittest.TestCase):
    def setUp(self):
        (node,) = self.enterContext(cluster(1))
        local = socket.socket(socket.AF_UNIX)
        local.connect(self.enterContext(valkey()))
        remote = socket.create_connection(("127.0.0.1", node.resp_port))
        self.both = [Connection(remote), Connection(local)]
        for connection in self.both:
            self.addCleanup(connection.file.close)

    def agree(self, label, *words):
        with self.subTest(label):
            ours, theirs = (connection.call(*words) for connection in self.both)
            self.assertEqual(ours, theirs)
            return ours

    def test_the_libraries(self):
        for expression in EXPRESSIONS.strip().splitlines():
            reply = self.agree(expression, "EVAL", SHOW % expression, "1", "k")
            self.assertNotEqual((reply or "$")[0], "-", expression)

    def test_replies_and_flags_in_both_versions(self):
        for version in "23":
            for connection in self.both:
                connection.call("HELLO", version)
            for script in SCRIPTS:
                for command in "EVAL", "EVAL_RO":
                    self.agree((version, command, script), command, script, "1", "k")

    def test_drawn_patterns(self):
        dice = Random(1)
        calls = "{s:find(p)}, {s:match(p, 2)}, {s:gsub(p, '<%0%1>')}, matches(s, p)"
        script = "local s, p = unpack(ARGV) " + SHOW % calls
        for _ in range(1500):
            subject = "".join(dice.choices("aaab1 .()]-", k=dice.randint(0, 9)))
            pattern = dice.choice(["", "", "^"]) + draw_pattern(dice)
            # Lua finds a wrong reference only if the match gets that far.
            if "%1" not in pattern or pattern.count("(") == 1:
                self.agree((subject, pattern), "EVAL", script, "0", subject, pattern)
