-- Replaces the functions of Lua's library that could outlast the timeout, bypass the write barrier,
-- or overflow.
local weir = ...
local type, error, select, tonumber, to_integer = type, error, select, tonumber, math.tointeger
local runtime, before_write, getinfo = weir.runtime, weir.before_write, weir.debug.getinfo
local native_move, native_sort, native_concat, native_rep = table.move, table.sort, table.concat, string.rep
local IS_LOGGING <const> = 1
-- The most elements for one call of a native function, which the timeout cannot interrupt.
local MAX_NATIVE_COUNT <const> = 8192
local MAX_NATIVE_STRING_LENGTH <const> = 1024

local function check_integer(value, position, function_name)
  local integer = to_integer(tonumber(weir.to_number(value)) or 0.5)
  if not integer then error(("bad argument #%d to '%s' (integer expected)"):format(position, function_name), 3) end
  return integer
end

local function check_table(value, function_name)
  if type(value) ~= "table" then
    error(("bad argument #1 to '%s' (table expected, got %s)"):format(function_name, type(value)), 3)
  end
end

-- Strings

-- The pattern matcher calls this at intervals, which lets the timeout hook run.
local callbacks = { function() for _ = 1, 64 do end end }
string.find, string.match, string.gsub = weir.bind_find(callbacks), weir.bind_match(callbacks), weir.bind_gsub(callbacks)
string.gmatch = weir.bind_gmatch(callbacks)

function string.rep(text, count, separator)
  count = check_integer(count, 2, "rep")
  if count <= MAX_NATIVE_COUNT then return native_rep(text, count, separator) end
  -- Lua copies once for each repetition, even an empty one.
  local block = native_rep(text, MAX_NATIVE_COUNT, separator)
  local blocks = string.rep(block, count // MAX_NATIVE_COUNT, separator)
  if count % MAX_NATIVE_COUNT == 0 then return blocks end
  return blocks .. (separator or "") .. native_rep(text, count % MAX_NATIVE_COUNT, separator)
end

-- Tables

local function move(source, first, last, destination_index, destination)
  check_table(source, "move")
  first, last = check_integer(first, 2, "move"), check_integer(last, 3, "move")
  destination_index, destination = check_integer(destination_index, 4, "move"), destination or source
  if last - first < MAX_NATIVE_COUNT and not runtime[destination] and not runtime[IS_LOGGING] then
    return native_move(source, first, last, destination_index, destination)
  end
  local offset = destination_index - first
  if offset > 0 and destination_index <= last and destination == source then
    for index = last, first, -1 do destination[index + offset] = source[index] end
  else
    for index = first, last do destination[index + offset] = source[index] end
  end
  return destination
end
table.move = move

function table.insert(items, ...)
  check_table(items, "insert")
  local argument_count, length = select("#", ...), #items
  if argument_count == 1 then
    items[length + 1] = ...
    return
  end
  if argument_count ~= 2 then error("wrong number of arguments to 'insert'", 2) end
  local index, value = ...
  index = check_integer(index, 2, "insert")
  if index < 1 or index > length + 1 then error("bad argument #2 to 'insert' (position out of bounds)", 2) end
  move(items, index, length, index + 1)
  items[index] = value
end

function table.remove(items, index)
  check_table(items, "remove")
  local length = #items
  index = index == nil and length or check_integer(index, 2, "remove")
  if index ~= length and (index < 1 or index > length + 1) then
    error("bad argument #2 to 'remove' (position out of bounds)", 2)
  end
  local value = items[index]
  if index < length then
    move(items, index + 1, length, index)
    index = length
  end
  items[index] = nil
  return value
end

function table.concat(items, separator, first, last)
  check_table(items, "concat")
  first = first == nil and 1 or check_integer(first, 3, "concat")
  last = last == nil and #items or check_integer(last, 4, "concat")
  if last - first < MAX_NATIVE_COUNT then return native_concat(items, separator, first, last) end
  local blocks = {}
  for start = first, last, MAX_NATIVE_COUNT do
    local stop = last - start < MAX_NATIVE_COUNT and last or start + MAX_NATIVE_COUNT - 1
    blocks[#blocks + 1] = native_concat(items, separator, start, stop)
  end
  return native_concat(blocks, separator)
end

local function is_less(left, right) return left < right end

local function can_sort_natively(items)
  if #items > MAX_NATIVE_COUNT then return false end
  if type(items[1]) ~= "string" then return true end
  for index = 1, #items do
    local item = items[index]
    if type(item) == "string" and #item > MAX_NATIVE_STRING_LENGTH then return false end
  end
  return true
end

-- The timeout interrupts a sort in its comparison function, if that is written in Lua.
local function sort_unlogged(items, compare)
  if compare == nil then return native_sort(items, not can_sort_natively(items) and is_less or nil) end
  if type(compare) ~= "function" or getinfo(compare, "S").what ~= "C" then return native_sort(items, compare) end
  return native_sort(items, function(left, right) return (compare(left, right)) end)
end
weir.sort_unlogged = sort_unlogged

function table.sort(items, compare)
  check_table(items, "sort")
  if runtime[items] or runtime[IS_LOGGING] then
    for index = 1, #items do before_write(items, index) end
  end
  sort_unlogged(items, compare)
end

-- Numbers

local native_abs, check_overflow = math.abs, weir.check_overflow
local ADD <const>, SUBTRACT <const>, MULTIPLY <const>, FLOOR_DIVIDE <const> = 0, 1, 2, 3

function math.abs(value)
  if value == math.mininteger then check_overflow(0, value, SUBTRACT) end
  return native_abs(value)
end

-- Arithmetic on numeric strings runs in their metamethods, which are not instrumented.
local String = getmetatable("")
weir.builtins.String = String

for event, operator in next, { __add = ADD, __sub = SUBTRACT, __mul = MULTIPLY, __idiv = FLOOR_DIVIDE } do
  local metamethod = String[event]
  String[event] = function(left, right)
    check_overflow(tonumber(left), tonumber(right), operator)
    return metamethod(left, right)
  end
end

-- The state of the random number generator is a variable, so that it is rolled back and saved like
-- any other.
math.randomseed(0)
local swap_bytes = weir.swap_bytes
local _, native_generator = weir.debug.getupvalue(math.random, 1)
local generator = { state = swap_bytes(native_generator) }
weir.builtins.generator = generator

local function store_generator(...)
  generator.state = swap_bytes(native_generator)
  return ...
end

for _, name in ipairs { "random", "randomseed" } do
  local native = math[name]
  math[name] = function(...)
    swap_bytes(native_generator, generator.state)
    return store_generator(native(...))
  end
end
