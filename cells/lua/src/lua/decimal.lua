-- Makes Lua's library take a decimal wherever it takes a float. It is loaded only if a field is a
-- decimal.
local weir = ...
local is_decimal, to_number, to_key, round_decimal = weir.is_decimal, weir.to_number, weir.to_key, weir.round_decimal
local native_type, select, tonumber, tostring, pack, unpack = type, select, tonumber, tostring, table.pack, table.unpack
local gsub, match, format, rep = string.gsub, string.match, string.format, string.rep

function _G.type(value) return is_decimal(value) and "number" or native_type(value) end

function _G.tonumber(value, ...)
  if is_decimal(value) then return value end
  return tonumber(value, ...)
end

local native_rawget, native_next = rawget, next
function _G.rawget(object, key) return native_rawget(object, to_key(key)) end
_G.rawequal = weir.are_raw_equal

local function convert_arguments(value, ...)
  if select("#", ...) == 0 then return to_number(value) end
  local arguments = pack(value, ...)
  for index = 1, arguments.n do arguments[index] = to_number(arguments[index]) end
  return unpack(arguments, 1, arguments.n)
end

-- These compute with floats, or need an integer.
local CONVERTING_FUNCTIONS = {
  [math] = "acos asin atan cos cosh deg exp frexp ldexp log log10 pow rad random randomseed sin sinh sqrt tan tanh ult",
  [string] = "byte char len lower pack reverse sub unpack upper",
  [os] = "date difftime",
  [utf8] = "char codepoint len offset",
}

for library, names in native_next, CONVERTING_FUNCTIONS do
  for name in names:gmatch("%S+") do
    local native = library[name]
    library[name] = native and function(...)
      if ... == nil then return native(...) end
      return native(convert_arguments(...))
    end
  end
end

-- Makes `math[name]` call `exact` if its first or second argument is a decimal.
local function overload(name, exact)
  local native = math[name]
  math[name] = function(...)
    local first, second = ...
    if is_decimal(first) or is_decimal(second) then return exact(...) end
    return native(...)
  end
end

local floor, ceil = weir.floor_decimal, weir.ceil_decimal
overload("floor", floor)
overload("ceil", ceil)
overload("type", function() return "float" end)
overload("abs", function(value) return value < 0 and -value or value end)

overload("tointeger", function(value)
  local integer = floor(value)
  return integer == value and not is_decimal(integer) and integer or nil
end)

overload("modf", function(value)
  local fraction = value < 0 and -(-value % 1) or value % 1
  return value - fraction, fraction
end)

overload("fmod", function(dividend, divisor)
  local remainder = math.abs(dividend) % math.abs(divisor)
  return dividend < 0 and -remainder or remainder
end)

-- `%f`, from the exact digits.
local function format_fixed(value, flags, width, precision)
  local text = round_decimal(value, precision == "" and 6 or tonumber(precision:sub(2)) or 0)
  local sign, digits = match(text, "^(-?)(.*)")
  if sign == "" then sign = match(flags, "%+") or match(flags, " ") or "" end
  local padding = (tonumber(width) or 0) - #sign - #digits
  if match(flags, "%-") then return sign .. digits .. rep(" ", padding) end
  if match(flags, "0") then return sign .. rep("0", padding) .. digits end
  return rep(" ", padding) .. sign .. digits
end

function string.format(template, ...)
  local arguments, index = pack(...), 0
  template = gsub(template, "%%([-+ #0]*)(%d?%d?)(%.?%d?%d?)(.)", function(flags, width, precision, conversion)
    if conversion == "%" then return end
    index = index + 1
    local value = arguments[index]
    if not is_decimal(value) or conversion == "s" then return end
    if conversion ~= "f" then
      arguments[index] = to_number(value)
      return
    end
    arguments[index] = format_fixed(value, flags, width, precision)
    return "%s"
  end)
  return format(template, unpack(arguments, 1, arguments.n))
end

local concat = table.concat

function table.concat(items, separator, first, last)
  if native_type(items) ~= "table" then return concat(items) end
  local texts = {}
  first, last = first or 1, last or #items
  for index = first, last do
    local item = items[index]
    if item == nil then break end
    texts[index] = is_decimal(item) and tostring(item) or item
  end
  return concat(texts, separator, first, last)
end
