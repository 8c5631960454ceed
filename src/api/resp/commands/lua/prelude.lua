-- Runs before every script. It replaces the functions of Lua's library that could crash the process
-- or loop where no hook runs, and returns the wrapper for those that are written in Rust.

local natives = ...

local error, getmetatable, rawget, rawset, select, tonumber, type =
  error, getmetatable, rawget, rawset, select, tonumber, type
local raw_pcall, raw_unpack = pcall, unpack
local modf, rep = math.modf, string.rep
local insert, remove, sort = table.insert, table.remove, table.sort

-- As many as fit on the stack of a C function.
local MAX_UNPACKED = 8000
-- Lua's library cuts an index to 32 bits.
local MAX_INDEX = 2 ^ 31 - 2

-- An argument as an index, or nil if the library is to refuse it as no number.
local function to_index(argument)
  local number = tonumber(argument)
  if not number then
    return nil
  end
  if not (-MAX_INDEX <= number and number <= MAX_INDEX) then
    error("position out of bounds", 3)
  end
  return (modf(number))
end

function unpack(list, first, last)
  if type(list) == "table" then
    local from, to = to_index(first or 1), to_index(last or #list)
    if from and to and to - from >= MAX_UNPACKED then
      error("too many results to unpack", 2)
    end
  end
  return raw_unpack(list, first, last)
end

-- Copies the items at first to last, taken by `step`, one place against that direction. Even a small
-- table can have a length of a billion.
local function shift(list, first, last, step)
  if getmetatable(list) == nil then
    for index = first, last, step do
      list[index - step] = list[index]
    end
  else
    for index = first, last, step do
      rawset(list, index - step, rawget(list, index))
    end
  end
end

function table.insert(list, ...)
  local argument, value = ...
  local position = select("#", ...) == 2 and type(list) == "table" and to_index(argument)
  if not position then
    return insert(list, ...)
  end
  shift(list, #list, position, -1)
  rawset(list, position, value)
end

function table.remove(list, argument)
  local position = argument ~= nil and type(list) == "table" and to_index(argument)
  if not position then
    return remove(list, argument)
  end
  local length = #list
  if 1 <= position and position <= length then
    local value = rawget(list, position)
    shift(list, position + 1, length, 1)
    rawset(list, length, nil)
    return value
  end
end

local function less(a, b)
  return a < b
end

-- Each call of the order function passes the hook.
function table.sort(list, order)
  return sort(list, order == nil and less or order)
end

function string.rep(text, count)
  return rep(text, text == "" and tonumber(count) and 0 or count)
end

function string.gmatch(subject, pattern)
  local start = 1
  local function advance(first, last, ...)
    if first then
      start = last + (last < first and 2 or 1)
      return ...
    end
  end
  return function()
    return advance(natives.gmatch(subject, pattern, start))
  end
end
string.gfind = string.gmatch

-- Rust gets a replacement function that cannot raise.
function string.gsub(subject, pattern, replacement, limit)
  local kind, callback = type(replacement), nil
  if kind == "function" then
    callback = function(...)
      return raw_pcall(replacement, ...)
    end
  elseif kind == "table" then
    local function look_up(key)
      return replacement[key]
    end
    callback = function(key)
      return raw_pcall(look_up, key)
    end
  end
  return natives.gsub(subject, pattern, callback or replacement, limit)
end

-- `redis.call` raises a table, of which Redis gives `pcall` only the text.
local function caught(succeeded, ...)
  local raised = ...
  if not succeeded and type(raised) == "table" and type(rawget(raised, "err")) == "string" then
    return false, rawget(raised, "err")
  end
  return succeeded, ...
end

function pcall(...)
  return caught(raw_pcall(...))
end

-- Lua would call the handler inside the hook that stops a script, where nothing could stop it in turn.
function xpcall(body, handler)
  local function handled(succeeded, ...)
    if succeeded then
      return true, ...
    end
    return false, (select(2, raw_pcall(handler, ...)))
  end
  return handled(raw_pcall(body))
end

local function returned(succeeded, ...)
  if succeeded then
    return ...
  end
  error((...), 0)
end

return function(native)
  return function(...)
    return returned(native({ ... }, select("#", ...)))
  end
end
