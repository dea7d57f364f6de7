-- Serializes all that a script can reach: its globals, modules, closures and accumulators.
--
-- A snapshot is a sequence of tagged values in two sections. The first creates each object, and the
-- second fills them, so that cycles need no recursion. Built-in objects are referred to by name,
-- and only the changes to them are stored.
--
-- This chunk is not instrumented.
local weir = ...
local native, next, error, tostring = weir.native, next, error, tostring
local type, rawget, rawset, rawequal = weir.type, native.rawget, weir.rawset, native.rawequal
local pack, unpack, concat, sort, number_type = native.pack, native.unpack, native.concat, native.sort, native.number_type
local debug, kinds, is_decimal, append, ipairs = weir.debug, weir.kinds, weir.is_decimal, list.append, ipairs
local get_metatable, getupvalue, upvalueid = debug.getmetatable, debug.getupvalue, debug.upvalueid

-- Stands for a function that cannot be saved: an iterator of a built-in function.
local function raise_unsaved_error() error("an iterator cannot be kept across a restart", 2) end

weir.builtins.globals, weir.builtins.unsaved = _G, raise_unsaved_error

local builtin_names, builtins_by_name = { [weir.runtime] = "runtime" }, { runtime = weir.runtime }
local initial_entries = {}

-- Names each built-in object by its shortest path.
local function name_builtins()
  local queue = { weir.builtins }
  builtin_names[weir.builtins] = ""
  local function add_name(object, name)
    if type(object) ~= "table" and type(object) ~= "function" then return end
    builtins_by_name[name] = object
    if builtin_names[object] then return end
    builtin_names[object] = name
    if type(object) == "table" then queue[#queue + 1] = object end
  end
  for _, object in ipairs(queue) do
    local keys, entries = {}, {}
    for key, value in next, object do keys[#keys + 1], entries[key] = key, value end
    initial_entries[object] = entries
    sort(keys)
    for _, key in ipairs(keys) do add_name(entries[key], builtin_names[object] .. "." .. key) end
    add_name(get_metatable(object), builtin_names[object] .. "#metatable")
  end
  for object in next, builtin_names do
    if type(object) == "function" then weir.exclude_upvalues(object, builtin_names) end
  end
end

name_builtins()

function weir.encode_snapshot(root)
  local headers, contents = {}, {}
  local objects, object_kinds, object_ids, upvalue_ids, upvalue_count = {}, {}, {}, {}, 0
  local get_object_id

  local function encode_value(value)
    local value_type = number_type(value) or type(value)
    if value_type == "nil" then return "n" end
    if value_type == "boolean" then return value and "t" or "f" end
    if value_type == "integer" then return pack("<c1i8", "i", value) end
    if value_type == "float" then return pack("<c1d", "r", value) end
    if value_type == "string" then return pack("<c1s4", "s", value) end
    if is_decimal(value) then return pack("<c1s4", "d", weir.format_decimal(value)) end
    return pack("<c1I4", "o", get_object_id(value))
  end

  -- Returns the kind of `object`, and the two values that create it.
  local function describe_object(object)
    if builtin_names[object] then return "builtin", builtin_names[object] end
    local kind = kinds[get_metatable(object)] or type(object)
    if kind == "bytes" then return kind, weir.unpack_bytes(object) end
    if kind == "geojson" or kind == "userdata" then return kind, tostring(object) end
    if kind ~= "function" then return kind end
    local info = debug.getinfo(object, "S")
    local _, file = unpack("c1z", info.source .. "\0")
    if unpack("c1", info.source) ~= "@" then return "builtin", builtin_names[raise_unsaved_error] end
    return kind, file, info.lastlinedefined
  end

  function get_object_id(object)
    if object_ids[object] then return object_ids[object] end
    local kind, first, second = describe_object(object)
    local header = encode_value(kind) .. encode_value(first) .. encode_value(second)
    if kind == "record" then
      -- A record is immutable, so its fields are created before it.
      local names, number = weir.describe_record(object)
      for index = 1, #names do header = header .. encode_value(names[index]) .. encode_value(object[names[index]]) end
      header = header .. encode_value(nil) .. encode_value(number)
    end
    local id = #objects + 1
    objects[id], object_kinds[id], headers[id], object_ids[object] = object, kind, header, id
    return id
  end

  local function write(value) contents[#contents + 1] = encode_value(value) end

  local function write_table(object)
    local initial = initial_entries[object]
    for key, value in next, object do
      if not (initial and rawequal(initial[key], value)) then
        write(key)
        write(value)
      end
    end
    for key in next, initial or {} do
      if rawget(object, key) == nil then
        write(key)
        write(nil)
      end
    end
    write(nil)
    write(get_metatable(object))
  end

  local function write_upvalues(closure)
    for index = 1, 255 do
      local name, value = getupvalue(closure, index)
      if not name then break end
      local id = upvalueid(closure, index)
      if not upvalue_ids[id] then upvalue_count, upvalue_ids[id] = upvalue_count + 1, upvalue_count + 1 end
      write(upvalue_ids[id])
      write(value)
    end
    write(nil)
  end

  get_object_id(root)
  for object in next, initial_entries do
    if object ~= weir.builtins then get_object_id(object) end
  end
  for id, object in ipairs(objects) do
    local kind = object_kinds[id]
    if kind == "table" or initial_entries[object] then
      write_table(object)
    elseif kind == "function" then
      write_upvalues(object)
    elseif kind == "list" then
      write(#object)
      for index = 1, #object do write(rawget(object, index)) end
    elseif kind == "map" then
      for key in next, weir.get_key_set(object) do
        write(key)
        write(rawget(object, key))
      end
      write(nil)
    end
  end
  return encode_value(#objects) .. concat(headers) .. concat(contents)
end

local FORMATS = { i = "<i8", r = "<d", s = "<s4", d = "<s4", o = "<I4" }

-- Returns the root, and applies the changes to the built-in tables.
function weir.decode_snapshot(snapshot)
  local objects, object_kinds, upvalue_owners, metatables, position = {}, {}, {}, {}, 1

  local function read()
    local tag, value
    tag, position = unpack("c1", snapshot, position)
    if tag == "n" then return nil end
    if tag == "t" or tag == "f" then return tag == "t" end
    value, position = unpack(FORMATS[tag], snapshot, position)
    if tag == "d" then return weir.parse_decimal(value) end
    if tag == "o" then return objects[value] end
    return value
  end

  local function create_object(kind, first, second)
    if kind == "builtin" then return builtins_by_name[first] or error("the snapshot refers to the unknown `" .. first .. "`") end
    if kind == "function" then return weir.load_function(first, second) end
    if kind == "bytes" then return weir.new_bytes(first, second) end
    if kind == "geojson" then return weir.new_geojson(first) end
    if kind == "userdata" then return first end
    if kind == "list" then return weir.new_list() end
    if kind == "map" then return weir.new_map() end
    local entries = {}
    if kind == "table" then return entries end
    for name in read do entries[name] = read() end
    return weir.make_record(entries, read())
  end

  local function read_upvalues(closure)
    local index = 0
    for id in read do
      index = index + 1
      local owner = upvalue_owners[id]
      if owner then debug.upvaluejoin(closure, index, owner.closure, owner.index) end
      upvalue_owners[id] = owner or { closure = closure, index = index }
      debug.setupvalue(closure, index, read())
    end
  end

  for id = 1, read() do
    object_kinds[id] = read()
    objects[id] = create_object(object_kinds[id], read(), read())
  end
  -- The built-in functions that fill lists and maps read the built-in tables, so those change last.
  local builtin_changes = {}
  for id, object in ipairs(objects) do
    local kind = object_kinds[id]
    if kind == "table" then
      for key in read do rawset(object, key, read()) end
      metatables[object] = read()
    elseif initial_entries[object] then
      for key in read do builtin_changes[#builtin_changes + 1] = { object = object, key = key, value = read() } end
      metatables[object] = read()
    elseif kind == "function" then
      read_upvalues(object)
    elseif kind == "list" then
      for _ = 1, read() do append(object, read()) end
    elseif kind == "map" then
      for key in read do object[key] = read() end
    end
  end
  for _, change in next, builtin_changes do rawset(change.object, change.key, change.value) end
  for object, metatable in next, metatables do debug.setmetatable(object, metatable) end
  return objects[1]
end
