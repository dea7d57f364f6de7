-- The write barrier. It logs the old value of each write, so that a transaction can be rolled back,
-- and detects writes to variables: the tables and upvalues outside the accumulators that outlive a
-- record.
--
-- This chunk is not instrumented.
local weir = ...
local next, type, rawget, rawset, setmetatable, pcall = next, type, rawget, rawset, setmetatable, pcall
local getupvalue, setupvalue, upvalueid = debug.getupvalue, debug.setupvalue, debug.upvalueid
local get_metatable, set_metatable, getinfo = debug.getmetatable, debug.setmetatable, debug.getinfo
local cursor, get_calling_function = weir.cursor, weir.get_calling_function
weir.debug, weir.builtins = debug, {}
-- Library functions as they are before other chunks replace them.
weir.native = {
  rawget = rawget, rawequal = rawequal, pack = string.pack, unpack = string.unpack,
  concat = table.concat, sort = table.sort, number_type = math.type,
}

-- Keys of `runtime`, as `bytecode/instrument.rs` and `kernels/undo.rs` number them.
local IS_LOGGING <const>, BEFORE_WRITE <const>, BEFORE_UPVALUE_WRITE <const> = 1, 2, 3
local CHECK_OVERFLOW <const>, WARN_OF_OVERFLOW <const>, ARE_EQUAL <const>, TO_KEY <const>, TO_NUMBER <const> = 4, 5, 6, 7, 8
local APPEND_ENTRY <const> = 9
-- Keys of `cursor`.
local LOG_LENGTH <const>, HAS_VARIABLES <const> = 4, 5
local MAX_LOG_LENGTH = weir.max_log_length

-- Has the functions that instrumented code calls, and each watched table as a key.
local runtime = setmetatable({}, { __mode = "k" })
-- From the id of each watched upvalue to a closure that has it.
local watched_upvalues = setmetatable({}, { __mode = "v" })
-- Entries of three values: a table, a key and the old value, or a closure, an upvalue index and the
-- old value.
local log = {}
-- Once `log` is full, only the first old value of each location is kept, and none for a table that
-- becomes garbage.
local spilled_tables, spilled_upvalues
local METATABLE, NIL = {}, {}

local function append_entry(object, key, old_value)
  local length = cursor[LOG_LENGTH]
  if length < MAX_LOG_LENGTH then
    log[length + 1], log[length + 2], log[length + 3] = object, key, old_value
    cursor[LOG_LENGTH] = length + 3
    return
  end
  if length == MAX_LOG_LENGTH then
    spilled_tables, spilled_upvalues = setmetatable({}, { __mode = "k" }), {}
    cursor[LOG_LENGTH] = length + 1
  end
  if type(object) == "function" then
    local id = upvalueid(object, key)
    spilled_upvalues[id] = spilled_upvalues[id] or { object, key, old_value }
    return
  end
  local old_values = spilled_tables[object]
  if not old_values then
    old_values = {}
    spilled_tables[object] = old_values
  end
  if old_values[key] == nil then old_values[key] = old_value == nil and NIL or old_value end
end

local function restore_entry(object, key, old_value)
  if key == METATABLE then
    set_metatable(object, old_value)
  elseif type(object) == "function" then
    setupvalue(object, key, old_value)
  else
    rawset(object, key, old_value)
  end
end

function weir.commit()
  cursor[LOG_LENGTH], spilled_tables, spilled_upvalues = 0, nil, nil
  -- Old entries would keep garbage alive, such as the table that took a record past `memory`.
  for index = 1, MAX_LOG_LENGTH, 3 do
    if log[index] == nil then break end
    log[index], log[index + 1], log[index + 2] = nil, nil, nil
  end
end

function weir.roll_back()
  local length = cursor[LOG_LENGTH]
  if length > MAX_LOG_LENGTH then
    for object, old_values in next, spilled_tables do
      for key, old_value in next, old_values do
        if old_value == NIL then restore_entry(object, key, nil) else restore_entry(object, key, old_value) end
      end
    end
    for _, entry in next, spilled_upvalues do restore_entry(entry[1], entry[2], entry[3]) end
    length = MAX_LOG_LENGTH
  end
  for index = length - 2, 1, -3 do restore_entry(log[index], log[index + 1], log[index + 2]) end
  weir.commit()
end

function weir.before_metatable_write(object)
  if type(object) ~= "table" then return end
  if runtime[object] then cursor[HAS_VARIABLES] = true end
  if runtime[IS_LOGGING] then append_entry(object, METATABLE, get_metatable(object)) end
end

local function before_upvalue_write(index)
  local closure = get_calling_function()
  if watched_upvalues[upvalueid(closure, index)] then cursor[HAS_VARIABLES] = true end
  if runtime[IS_LOGGING] then
    local _, old_value = getupvalue(closure, index)
    append_entry(closure, index, old_value)
  end
end

local has_warned = false

local function warn_of_overflow(left, right, operator)
  if has_warned or pcall(weir.check_overflow, left, right, operator) then return end
  has_warned = true
  local caller = getinfo(2, "Sl")
  weir.log(1, caller.short_src .. ":" .. caller.currentline .. ": an integer sum has wrapped around, which is allowed "
    .. "because its function uses `~` as a hash function does; compute a total in a function without `~`")
end

weir.runtime, weir.before_write = runtime, weir.bind_before_write(runtime, cursor, log)
runtime[IS_LOGGING], runtime[APPEND_ENTRY] = false, append_entry
runtime[BEFORE_WRITE], runtime[BEFORE_UPVALUE_WRITE] = weir.before_write, before_upvalue_write
runtime[CHECK_OVERFLOW], runtime[WARN_OF_OVERFLOW] = weir.check_overflow, warn_of_overflow
runtime[ARE_EQUAL], runtime[TO_KEY], runtime[TO_NUMBER] = weir.are_equal, weir.to_key, weir.to_number

-- What `watch` need not visit: the built-in functions with their private tables, and the functions
-- that the script has defined while it was loaded.
local skipped_objects = { [runtime] = true }

-- Watches all tables and upvalues that are reachable from `root`, and adds the functions to
-- `visited`.
function weir.watch(root, visited)
  if skipped_objects[root] then return end
  local pending, count, kinds = { root }, 1, weir.kinds
  visited = visited or {}
  while count > 0 do
    local object = pending[count]
    local object_type = type(object)
    count = count - 1
    if skipped_objects[object] or visited[object] then
      -- It is watched already, or is no part of the script.
    elseif object_type == "function" then
      visited[object] = true
      for index = 1, 255 do
        local name, value = getupvalue(object, index)
        if not name then break end
        if weir.assigns_upvalues then
          local id = upvalueid(object, index)
          watched_upvalues[id] = watched_upvalues[id] or object
        end
        if value then count, pending[count + 1] = count + 1, value end
      end
    elseif object_type == "table" and not runtime[object] then
      local metatable = get_metatable(object)
      -- Otherwise the first read would build the key set, which is a write.
      if kinds[metatable] == "map" then weir.get_key_set(object) end
      runtime[object] = true
      if metatable then count, pending[count + 1] = count + 1, metatable end
      for key, value in next, object do
        count, pending[count + 1], pending[count + 2] = count + 2, key, value
      end
    end
  end
end

-- Keeps `watch` out of the private tables of the built-in functions, which a script can reach
-- through an iterator.
function weir.exclude_upvalues(closure, builtin_names)
  skipped_objects[closure] = true
  for index = 1, 255 do
    local name, value = getupvalue(closure, index)
    if not name then break end
    if type(value) == "table" and not builtin_names[value] then
      skipped_objects[value] = true
    elseif type(value) == "function" and not skipped_objects[value] then
      weir.exclude_upvalues(value, builtin_names)
    end
  end
end

-- Called once the script is loaded.
function weir.watch_globals() weir.watch(weir.builtins, skipped_objects) end
