-- The `record` API. A record is a userdata whose user values are its fields, then its id.
local weir = ...
local field_names, error = weir.field_names, error
-- The private key of the id.
local ID = {}
local field_indices = { [ID] = #field_names + 1 }
for index, name in ipairs(field_names) do field_indices[name] = index end

local Record = { __index = weir.bind_read_field(field_indices) }
Record.__metatable = Record
weir.kinds[Record] = "record"
weir.new_record = weir.bind_new_record(Record)
weir.builtins.Record = Record

function weir.make_record(bins, id)
  local columns = { [#field_names + 1] = { id } }
  for index, name in ipairs(field_names) do columns[index] = { bins[name] } end
  return weir.new_record(columns, 1)
end

function Record.__newindex(_, name)
  error("a record is read-only, so its `" .. tostring(name) .. "` cannot be set", 2)
end
function Record.__pairs() error("`pairs` does not take a record; use `record.bin_names`", 3) end

record = {}

function record.bin_names(source)
  if getmetatable(source) ~= Record then error("record expected, got " .. weir.get_kind(source), 2) end
  local non_null_names = {}
  for _, name in ipairs(field_names) do
    if source[name] ~= nil then non_null_names[#non_null_names + 1] = name end
  end
  return non_null_names
end

local bin_names = record.bin_names
function weir.describe_record(source) return bin_names(source), source[ID] end

function record.numbins(source) return #record.bin_names(source) end
function record.digest(source) return weir.new_bytes(string.pack(">i8", source[ID]):rep(3):sub(1, 20)) end
function record.key() return nil end
function record.setname() return weir.cell_name end
function record.gen() return 1 end

for _, name in ipairs { "ttl", "last_update_time", "size", "memory_size", "device_size" } do
  record[name] = function() return 0 end
end
