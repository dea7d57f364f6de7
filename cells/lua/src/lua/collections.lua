-- The `map` and `list` APIs. Values are stored directly in the table, so that reading or updating
-- an existing entry needs no metamethod.
local weir = ...
local setmetatable, getmetatable, rawget, rawset, next, type, error, tostring =
  weir.setmetatable, getmetatable, rawget, weir.rawset, next, type, error, tostring
local move, sort, concat = table.move, weir.sort_unlogged, table.concat
local to_integer, number_type = math.tointeger, math.type
local kinds, Bytes, runtime, before_write, to_key = weir.kinds, Bytes, weir.runtime, weir.before_write, weir.to_key
-- `rawset` bypasses the write barrier, which is required if `runtime[table]` or
-- `runtime[IS_LOGGING]` is set.
local IS_LOGGING <const> = 1

-- A key stays in a map when its value becomes nil, so a map also stores its key set, at `KEYS`. If
-- the map has no `SIZE`, the key set is shared with other maps and is copied on write.
local KEYS, SIZE = {}, {}

Map, List = {}, {}
local Map, List = Map, List
kinds[Map], kinds[List] = "map", "list"

local function get_kind(value) return kinds[getmetatable(value)] or type(value) end
weir.get_kind = get_kind

function _G.type(value) return kinds[getmetatable(value)] and "userdata" or type(value) end

local function check_metatable(metatable, value)
  if getmetatable(value) ~= metatable then
    error(kinds[metatable] .. " expected, got " .. get_kind(value), 3)
  end
end

local function format_value(value)
  return value == nil and "NIL" or type(value) == "string" and '"' .. value .. '"' or tostring(value)
end

local function raise_pairs_error(value)
  error("`pairs` does not take a " .. get_kind(value) .. "; use `map.pairs` or `list.iterator`", 3)
end

-- The size of a value in MessagePack.
local function get_packed_size(value)
  local function get_header_size(count, fix_limit, byte_limit)
    return count < fix_limit and 1 or count < byte_limit and 2 or count < 65536 and 3 or 5
  end
  local value_kind = number_type(value) or get_kind(value)
  if value_kind == "integer" then
    local magnitude = value < 0 and -2 * (value + 1) or value
    if value >= -32 and value < 128 then return 1 end
    if magnitude < 0 or magnitude >= 1 << 32 then return 9 end
    return magnitude < 256 and 2 or magnitude < 65536 and 3 or 5
  elseif value_kind == "string" or value_kind == "bytes" or value_kind == "geojson" then
    local length = 1 + (value_kind == "geojson" and #tostring(value) or #value)
    return get_header_size(length, 32, 256) + length
  elseif value_kind == "map" or value_kind == "list" then
    local size = get_header_size(#value, 16, 0)
    for first, second in (value_kind == "map" and weir.map_pairs or weir.list_pairs)(value) do
      size = size + (value_kind == "map" and get_packed_size(first) or 0) + get_packed_size(second)
    end
    return size
  end
  return value_kind == "float" and 9 or 1
end

-- Lists

local function new_list(values, size)
  values[SIZE] = size
  return setmetatable(values, List)
end

local function slice_list(items, first, last)
  local values = {}
  for position = first, last do values[position - first + 1] = items[position] end
  return new_list(values, last < first and 0 or last - first + 1)
end

list = setmetatable({}, {
  __call = function(_, values) return values == nil and new_list({}, 0) or slice_list(values, 1, #values) end,
})
local list = list

function list.new() return new_list({}, 0) end
list.create = list.new

function list.size(items)
  check_metatable(List, items)
  return items[SIZE]
end

function List.__newindex(items, index, value)
  local position = number_type(index) and to_integer(index)
  if not position or position < 1 then error("a list has no position " .. format_value(index), 2) end
  if runtime[items] or runtime[IS_LOGGING] then before_write(items, position) end
  rawset(items, position, value)
  if position > items[SIZE] then items[SIZE] = position end
end

function list.append(items, value)
  check_metatable(List, items)
  local size = items[SIZE] + 1
  if runtime[items] or runtime[IS_LOGGING] then before_write(items, size) end
  rawset(items, size, value)
  items[SIZE] = size
end

function list.insert(items, position, value)
  move(items, position, list.size(items), position + 1)
  items[position] = value
end

function list.prepend(items, value) list.insert(items, 1, value) end

function list.trim(items, first)
  for position = list.size(items), math.max(first, 1), -1 do items[position], items[SIZE] = nil, position - 1 end
end

function list.remove(items, position)
  local size = list.size(items)
  if position >= 1 and position <= size then
    move(items, position + 1, size, position)
    list.trim(items, size)
  end
end

-- The standard `table.remove` would leave a trailing nil, which counts toward the size of a list.
local remove = table.remove

function table.remove(items, ...)
  if getmetatable(items) ~= List then return remove(items, ...) end
  local value = items[... or #items]
  list.remove(items, ... or #items)
  return value
end

function list.concat(items, other) move(other, 1, list.size(other), list.size(items) + 1, items) end
function list.take(items, count) return slice_list(items, 1, math.min(count, list.size(items))) end
function list.drop(items, count) return slice_list(items, math.max(count, 0) + 1, list.size(items)) end
function list.clone(items) return slice_list(items, 1, list.size(items)) end

function list.merge(first, second)
  local merged = list.clone(first)
  list.concat(merged, second)
  return merged
end

-- Skips nil elements, because a `for` loop would stop at the first one.
function list.iterator(items)
  check_metatable(List, items)
  local position = 0
  return function()
    repeat position = position + 1 until position > items[SIZE] or items[position] ~= nil
    return items[position]
  end
end

function weir.list_pairs(items)
  return function(_, position) if position < items[SIZE] then return position + 1, items[position + 1] end end, nil, 0
end

function list.tostring(items)
  local parts = {}
  for position = 1, list.size(items) do parts[position] = format_value(items[position]) end
  return "[" .. concat(parts, ", ") .. "]"
end

list.nbytes = get_packed_size
List.__len, List.__tostring, List.__pairs, List.__metatable = list.size, list.tostring, raise_pairs_error, List

-- Maps

local KEY_TYPE_RANKS = { boolean = 1, number = 2, string = 3, bytes = 4 }
local byte_keys = setmetatable({}, { __mode = "v" })

-- Interns `bytes` keys, so that equal contents are the same key.
local function canonicalize_key(key)
  if getmetatable(key) ~= Bytes then return to_key(key) end
  local text = weir.unpack_bytes(key)
  local interned = byte_keys[text] or weir.new_bytes(text)
  byte_keys[text] = interned
  return interned
end

local function check_key(key)
  if not KEY_TYPE_RANKS[get_kind(key)] or key ~= key then
    error("a map cannot have the key " .. format_value(key), 3)
  end
  return canonicalize_key(key)
end

-- Returns the key set of the map `entries`, after copying the set if it is shared.
local function get_key_set(entries)
  if not rawget(entries, SIZE) then
    local keys, size = {}, 0
    for _, source in next, { entries[KEYS], entries } do
      for key in next, source do
        if key ~= KEYS and not keys[key] then
          rawset(keys, key, true)
          size = size + 1
        end
      end
    end
    entries[KEYS] = keys
    if runtime[IS_LOGGING] then before_write(entries, SIZE) end
    rawset(entries, SIZE, size)
  end
  return entries[KEYS]
end

local function new_map() return setmetatable({ [KEYS] = {}, [SIZE] = 0 }, Map) end

-- The key set and key count of the last map that was created from a table, then the slow path for a
-- table with other keys. The kernel `create_map` reads this.
local key_set_cache = {}

key_set_cache[3] = function(values)
  if values == nil then return new_map() end
  if type(values) ~= "table" then error("`map` takes a table, not " .. get_kind(values), 3) end
  local entries = weir.copy_to_map(values)
  for key in next, entries[KEYS] do
    if type(key) == "table" then return entries end
  end
  key_set_cache[1], key_set_cache[2], entries[SIZE] = entries[KEYS], entries[SIZE], nil
  return entries
end

map = setmetatable({}, { __call = weir.bind_create_map(key_set_cache, Map, KEYS) })
local map = map

map.new, map.create = new_map, new_map

function Map.__index(entries, key)
  if getmetatable(key) == Bytes then return rawget(entries, canonicalize_key(key)) end
end

function Map.__newindex(entries, key, value)
  if type(key) ~= "string" then key = check_key(key) end
  local keys = get_key_set(entries)
  if not keys[key] then keys[key], entries[SIZE] = true, entries[SIZE] + 1 end
  if runtime[entries] or runtime[IS_LOGGING] then before_write(entries, key) end
  rawset(entries, key, value)
end

function map.size(entries)
  check_metatable(Map, entries)
  get_key_set(entries)
  return entries[SIZE]
end

function map.remove(entries, key)
  check_metatable(Map, entries)
  local keys, key = get_key_set(entries), canonicalize_key(key)
  if key ~= nil and keys[key] then
    keys[key], entries[SIZE] = nil, entries[SIZE] - 1
    before_write(entries, key)
    rawset(entries, key, nil)
  end
end

local function is_key_less(left, right)
  local rank, other = KEY_TYPE_RANKS[get_kind(left)], KEY_TYPE_RANKS[get_kind(right)]
  if rank ~= other then return rank < other end
  if rank == 1 then return right and not left end
  if rank == 4 then return weir.unpack_bytes(left) < (weir.unpack_bytes(right)) end
  return left < right
end

-- Returns the sorted keys of a map or a plain table.
function weir.list_keys(entries)
  local keys, count, first, has_uniform_type = {}, 0, nil, true
  for key in next, getmetatable(entries) == Map and get_key_set(entries) or entries do
    count, first = count + 1, first or type(key)
    keys[count], has_uniform_type = key, has_uniform_type and type(key) == first
    if type(key) ~= "string" then check_key(key) end
  end
  if has_uniform_type and (first == "string" or first == "number") then
    sort(keys) else sort(keys, is_key_less)
  end
  return keys
end

function map.pairs(entries)
  check_metatable(Map, entries)
  local keys, position = weir.list_keys(entries), 0
  return function()
    position = position + 1
    local key = keys[position]
    if key ~= nil then return key, entries[key] end
  end
end

function map.keys(entries)
  local next_pair = map.pairs(entries)
  return function() return (next_pair()) end
end

function map.values(entries)
  local values = list.new()
  for _, value in map.pairs(entries) do list.append(values, value) end
  return list.iterator(values)
end

function weir.copy_to_map(entries)
  local copy = new_map()
  for key in next, getmetatable(entries) == Map and get_key_set(entries) or entries do copy[key] = entries[key] end
  return copy
end

function map.clone(entries)
  check_metatable(Map, entries)
  local keys = {}
  local copy = { [KEYS] = keys, [SIZE] = map.size(entries) }
  for key in next, entries[KEYS] do
    rawset(keys, key, true)
    rawset(copy, key, entries[key])
  end
  return setmetatable(copy, Map)
end

function map.merge(first, second, combine)
  check_metatable(Map, second)
  local merged = map.clone(first)
  for key in next, get_key_set(second) do
    local value, other = second[key], merged[key]
    if combine and other ~= nil and value ~= nil then value = combine(other, value) end
    merged[key] = value
  end
  return merged
end

function map.diff(first, second)
  check_metatable(Map, second)
  local difference = map.clone(first)
  for key in next, get_key_set(second) do
    if get_key_set(first)[key] then map.remove(difference, key) else difference[key] = second[key] end
  end
  return difference
end

function map.tostring(entries)
  local parts = {}
  for key, value in map.pairs(entries) do parts[#parts + 1] = format_value(key) .. ":" .. format_value(value) end
  return "{" .. concat(parts, ", ") .. "}"
end

map.iterator, map.nbytes, weir.map_pairs = map.pairs, get_packed_size, map.pairs
Map.__len, Map.__tostring, Map.__pairs, Map.__metatable = map.size, map.tostring, raise_pairs_error, Map
weir.new_map, weir.new_list, weir.get_key_set = new_map, list.new, get_key_set
