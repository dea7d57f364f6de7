-- The `bytes` and `geojson` APIs. A `bytes` object is a proxy for an array of integers.
local weir = ...
local setmetatable, getmetatable, error, to_integer = setmetatable, getmetatable, error, math.tointeger
local char, byte, pack, unpack, concat = string.char, string.byte, string.pack, string.unpack, table.concat
local DATA = {}

Bytes = {}
local Bytes = Bytes

local function get_array(object)
  if getmetatable(object) ~= Bytes then error("bytes expected, got " .. weir.get_kind(object), 3) end
  return object[DATA]
end

local function read_string(array, index, length)
  if not to_integer(index) or not to_integer(length) or index < 1 or length < 0 or index + length - 1 > #array then
    return nil
  end
  local parts = {}
  for offset = 1, length do parts[offset] = char(array[index + offset - 1]) end
  return concat(parts)
end

local function write_string(array, index, text)
  if not to_integer(index) or index < 1 or not text then return false end
  for gap = #array + 1, index - 1 do array[gap] = 0 end
  for offset = 1, #text do array[index + offset - 1] = byte(text, offset) end
  return true
end

local function new_bytes(text, type_code)
  local object = setmetatable({ [DATA] = { type = type_code or 4 } }, Bytes)
  write_string(object[DATA], 1, text)
  return object
end

local function unpack_bytes(object)
  return read_string(get_array(object), 1, #get_array(object)), get_array(object).type
end

bytes = setmetatable({}, { __call = function() return new_bytes("") end })
local bytes = bytes

function bytes.new() return new_bytes("") end
function bytes.size(object) return #get_array(object) end
function bytes.get_type(object) return get_array(object).type end

function bytes.set_type(object, type_code)
  get_array(object).type = type_code
  return true
end

function bytes.set_size(object, size)
  local array = get_array(object)
  for index = #array, size + 1, -1 do array[index] = nil end
  return write_string(array, size + 1, "")
end

-- Defines `get_NAME`, `set_NAME` and `append_NAME` from the functions `decode` and `encode`.
local function define_accessors(name, decode, encode)
  bytes["get_" .. name] = function(object, ...) return decode(get_array(object), ...) end
  bytes["set_" .. name] = function(object, index, ...)
    return write_string(get_array(object), index, encode(...))
  end
  bytes["append_" .. name] = function(object, ...)
    return write_string(get_array(object), #get_array(object) + 1, encode(...))
  end
end

local function define_integer_accessors(name, size, format)
  define_accessors(name, function(array, index)
    local text = read_string(array, index, size)
    return text and (unpack(format, text))
  end, function(value)
    return to_integer(value) and pack(format:upper(), size < 8 and value & (1 << 8 * size) - 1 or value)
  end)
end

define_integer_accessors("byte", 1, "I1")
for _, size in ipairs { 2, 4, 8 } do
  for suffix, order in next, { [""] = ">", _be = ">", _le = "<" } do
    define_integer_accessors("int" .. 8 * size .. suffix, size, order .. "i" .. size)
  end
end

define_accessors("string", read_string, function(text) return text and tostring(text) end)
define_accessors("bytes", function(array, index, length)
  local text = read_string(array, index, length)
  return text and new_bytes(text)
end, function(other, length) return read_string(get_array(other), 1, length or #other) end)

define_accessors("var_int", function(array, index)
  local value, size = 0, 0
  repeat
    local encoded_byte = array[index + size]
    if not encoded_byte then return nil end
    value, size = value | (encoded_byte & 127) << 7 * size, size + 1
  until encoded_byte < 128
  return value, size
end, function(value)
  local text = ""
  while value >> 7 ~= 0 do text, value = text .. char(value & 127 | 128), value >> 7 end
  return text .. char(value)
end)

function bytes.tostring(object)
  return (unpack_bytes(object):gsub(".", function(character) return (" %02X"):format(byte(character)) end):sub(2))
end

function Bytes.__index(object, index) return to_integer(index) and object[DATA][index] or nil end

function Bytes.__newindex(object, index, value)
  if not bytes.set_byte(object, index, value) then
    error("a `bytes` element must be an integer, at an index of at least 1", 2)
  end
end

Bytes.__len, Bytes.__tostring, Bytes.__metatable = bytes.size, bytes.tostring, Bytes

local Geo = { __tostring = function(geo) return geo[DATA] end }
Geo.__metatable = Geo

function geojson(text) return setmetatable({ [DATA] = tostring(text) }, Geo) end

weir.builtins.Geo = Geo
weir.kinds[Bytes], weir.kinds[Geo] = "bytes", "geojson"
weir.new_bytes, weir.unpack_bytes, weir.new_geojson = new_bytes, unpack_bytes, geojson
