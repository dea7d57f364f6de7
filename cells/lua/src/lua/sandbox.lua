-- Removes the functions that access the host or could evade the timeout, and adds logging and
-- `require`.
local weir = ...
local pcall, error, setmetatable, rawget, rawset, type, select = pcall, error, setmetatable, rawget, rawset, type, select
local cursor, to_key = weir.cursor, weir.to_key
local before_write, before_metatable_write = weir.before_write, weir.before_metatable_write
weir.setmetatable, weir.rawset = setmetatable, rawset

os = { clock = os.clock, date = os.date, difftime = os.difftime, time = os.time }
dofile, loadfile, load, collectgarbage, string.dump = nil, nil, nil, nil, nil

local function rethrow_timeout(ok, ...)
  if not ok and cursor.is_timed_out then error(..., 0) end
  return ok, ...
end

function _G.pcall(...) return rethrow_timeout(pcall(...)) end

local function call_handler(handler, ok, ...)
  if ok then return ok, ... end
  return false, (select(2, rethrow_timeout(pcall(handler, ...))))
end

-- The standard `xpcall` runs `handler` while the timeout hook is disabled.
function _G.xpcall(body, handler, ...) return call_handler(handler, rethrow_timeout(pcall(body, ...))) end

-- Finalizers also run while the timeout hook is disabled.
local function check_metamethod_key(key)
  if key == "__gc" then error("`__gc` is not allowed", 3) end
  return key
end

function _G.setmetatable(object, metatable)
  if type(metatable) == "table" and rawget(metatable, "__gc") ~= nil then check_metamethod_key("__gc") end
  before_metatable_write(object)
  return setmetatable(object, metatable)
end

function _G.rawset(object, key, value)
  key = to_key(check_metamethod_key(key))
  before_write(object, key)
  return rawset(object, key, value)
end

-- Prevents scripts from adding `__gc` to the built-in `metatable`.
function weir.seal_metatable(metatable) setmetatable(metatable, { __newindex = _G.rawset, __metatable = false }) end

local modules = {}
weir.builtins.modules = modules

function require(name)
  if modules[name] == nil then
    local exports = weir.load_module(name)(name)
    modules[name] = exports == nil or exports
  end
  return modules[name]
end

aerospike = { log = function(_, level, text) weir.log(level, tostring(text)) end }

for level, name in ipairs { "warn", "info", "debug", "trace" } do
  local format = string.format
  _G[name] = function(text, ...)
    if level <= weir.log_level then weir.log(level, select("#", ...) == 0 and tostring(text) or format(text, ...)) end
  end
end

function print(...)
  local parts = table.pack(...)
  for index = 1, parts.n do parts[index] = tostring(parts[index]) end
  weir.log(1, table.concat(parts, "\t"))
end

function math.sum(a, b) return a + b end
function math.product(a, b) return a * b end
