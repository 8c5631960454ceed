-- Reads ARGV[1] as calls. Each is a byte for the function, one for the number of arguments, and those.

local pcall, unpack, byte, sub, rep = pcall, unpack, string.byte, string.sub, string.rep

local functions = {}
local function add_functions(library)
  local names = {}
  for name in pairs(library) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local value = library[name]
    if type(value) == "function" then
      functions[#functions + 1] = value
    elseif type(value) == "table" and value ~= _G and name ~= "server" then
      add_functions(value)
    end
  end
end
add_functions(_G)

local function filled(count, item)
  local list = {}
  for index = 1, count do
    list[index] = item
  end
  return list
end

local cyclic = {}
cyclic[1], cyclic.map, cyclic.set = cyclic, cyclic, cyclic

-- Its length is a billion.
local sparse = { 1, 2, 3, 4 }
for index = 0, 40 do
  sparse["k" .. index] = 0
end
for power = 28, 0, -1 do
  sparse[5 * 2 ^ power] = 1
end

local function recurse(...)
  return (recurse(...))
end
local function spin()
  while true do
  end
end

local values = {
  0, 1, -1, 2, 3, 0.5, 255, 7999, 8000, 1e6, -5e7, 2 ^ 31 - 2, 2 ^ 31 - 1, 2 ^ 31, -2 ^ 31, 2 ^ 32, 2 ^ 53, 2 ^ 63,
  -2 ^ 63, 1e308, 5e-324, 1 / 0, -1 / 0, 0 / 0, true, false, cjson.null,
  "", "a", "\0", "k", "get", "set", "append", "setrange", "0x10", "1e400", "%", "[", "(", ".-", "()", "%b()", "%0%1",
  {}, { 1, 2, 3 }, { "b", "a" }, { err = "x" }, cyclic, sparse, setmetatable({}, { __index = recurse, __tostring = spin }),
  recurse, error, rawequal, string.rep,
}
-- These are made only if they are drawn, since they take time.
local costly = {
  function() return rep(rep("a", 1000), 8000) end,
  function() return rep(rep("\0", 1000), 4000) end,
  function() return rep(rep("9", 1000), 1000) end,
  function() return rep("a*", 30) .. "b" end,
  function() return rep("[", 5000) end,
  function() return filled(1e5, 1e308) end,
  function() return filled(7000, rep(rep("a", 1000), 1000)) end,
  function() return spin end,
}

local input, position = ARGV[1], 0
local function next_byte()
  position = position + 1
  return byte(input, position) or 0
end

local latest = {}
local function next_argument()
  local choice = next_byte()
  if choice >= 224 then
    local length = next_byte()
    position = position + length
    return sub(input, position - length + 1, position)
  elseif choice >= 216 then
    return costly[choice - 215]()
  elseif choice >= 192 then
    return latest[choice % 3 + 2]
  end
  return values[choice % (#values + 1)]
end

while position < #input do
  local call, arguments, count = functions[next_byte() % #functions + 1], {}, next_byte() % 6
  for index = 1, count do
    arguments[index] = next_argument()
  end
  latest = { pcall(call, unpack(arguments, 1, count)) }
  -- An iterator, such as that of `gmatch`.
  if type(latest[2]) == "function" then
    pcall(latest[2], latest[3], latest[4])
  end
end
return #functions
