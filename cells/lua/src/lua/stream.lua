-- Operator chains. A record passes through the operators up to the first stateful one, the fold.
-- The operators after the fold run at a release.
--
-- This chunk is not instrumented, and the timeout does not interrupt it, so its writes are atomic.
local weir = ...
local setmetatable, getmetatable, type, error, unpack = setmetatable, getmetatable, weir.type, error, table.unpack
local cursor, new_record, new_map, new_list = weir.cursor, weir.new_record, weir.new_map, weir.new_list
local append, concat, map_pairs = list.append, list.concat, map.pairs
local before_write, watch, to_key, min = weir.before_write, weir.watch, weir.to_key, math.min

-- The keys of the cursor, as in `cursor.rs`.
local ROW <const> = 1
local HAS_REACHED_FOLD <const> = 2
local FOLDED_COUNT <const> = 3
local LOG_LENGTH <const> = 4

local Stream = {}
Stream.__index, Stream.__metatable = Stream, Stream

for metatable in next, weir.kinds do weir.seal_metatable(metatable) end
weir.seal_metatable(Stream)

local function add_operator(stream, name, callback, init)
  if getmetatable(stream) ~= Stream then
    error("call `" .. name .. "` with a colon, as in `stream:" .. name .. "(f)`", 3)
  end
  if type(callback) ~= "function" then
    error("`" .. name .. "` needs a function, not " .. weir.get_kind(callback), 3)
  end
  -- The field names of an operator are stored in snapshots.
  stream[#stream + 1] = { name = name, f = callback, init = init }
  return stream
end

for _, name in ipairs { "filter", "map", "reduce" } do
  Stream[name] = function(stream, callback) return (add_operator(stream, name, callback)) end
end

function Stream.aggregate(stream, init, callback)
  return (add_operator(stream, "aggregate", callback, init))
end

local function join_groups(groups, other_groups)
  for key, members in map_pairs(other_groups) do
    if groups[key] then concat(groups[key], members) else groups[key] = members end
  end
  return groups
end

function Stream.groupby(stream, callback)
  add_operator(stream, "groupby", callback, new_map())
  stream[#stream].name, stream[#stream].is_groupby = "aggregate", true
  return stream:reduce(join_groups)
end

weir.builtins.Stream, weir.builtins.join_groups = Stream, join_groups

local function make_group_fold(get_key)
  return function(groups, value)
    local key = to_key(get_key(value))
    if key == nil then error("the function of `groupby` returned nil; filter such values out first", 0) end
    if groups[key] == nil then groups[key] = new_list() end
    append(groups[key], value)
    return groups
  end
end

-- Returns the index of the first `reduce`, or `#operators + 1` if there is none.
local function find_split(operators)
  local split = 1
  while operators[split] and operators[split].name ~= "reduce" do split = split + 1 end
  return split
end

-- Calls the script's entry function, and returns the operators of a new chain.
local function build_operators()
  local stream = setmetatable({}, Stream)
  if weir.entry(stream, weir.create_arguments()) ~= stream then
    error(weir.file_name .. ": the function must return its stream", 0)
  end
  return stream
end

local function copy_value(value) return type(value) == "table" and weir.deep_copy(value) or value end

-- Returns a function that pushes a value from `operators[first]` into the next fold, the index of
-- that fold, and its state `{ accumulator, is_initialized }`. If there is no fold up to `last`, the
-- accumulator is a list of the values.
local function compile_segment(operators, first, last)
  local index, state, push = first, {}, nil
  while index <= last and (operators[index].name == "filter" or operators[index].name == "map") do index = index + 1 end
  local operator = index <= last and operators[index]
  local callback = operator and (operator.is_groupby and make_group_fold(operator.f) or operator.f)
  if not operator then
    state[1], state[2] = new_list(), true
    push = function(value)
      cursor[HAS_REACHED_FOLD] = true
      append(state[1], value)
    end
  elseif operator.name == "aggregate" then
    state[1], state[2] = copy_value(operator.init), true
    push = function(value)
      cursor[HAS_REACHED_FOLD] = true
      state[1] = callback(state[1], value)
    end
  else
    push = function(value)
      cursor[HAS_REACHED_FOLD] = true
      if state[2] then state[1] = callback(state[1], value) else state[1], state[2] = value, true end
    end
  end
  for earlier_index = index - 1, first, -1 do
    local callback, push_next = operators[earlier_index].f, push
    if operators[earlier_index].name == "filter" then
      push = function(value) if callback(value) then push_next(value) end end
    else
      push = function(value)
        value = callback(value)
        if value ~= nil then push_next(value) end
      end
    end
  end
  return push, index, state
end

-- Returns the list of outputs of `operators[last]`, given the `accumulator` of the fold at `index`.
local function run_remaining(operators, index, last, accumulator)
  while index <= last do
    local push, state
    push, index, state = compile_segment(operators, index + 1, last)
    if accumulator ~= nil then push(accumulator) end
    accumulator = state[1]
  end
  return accumulator
end

-- By group id: the push function, and the chain `{ operators, split, fold index, fold state }`.
local pushes, chains = {}, {}
-- The same for the partial chains of a merging interpreter, which last for one transaction.
local partial_pushes, partial_chains = {}, {}

-- Returns the names of the operators, up to and including the first `reduce`.
function weir.list_operators()
  local operators = build_operators()
  local names = {}
  for index = 1, min(find_split(operators), #operators) do names[index] = operators[index].name end
  return names
end

-- In a merging interpreter, the input of a chain is partial results, so it starts at its first
-- `reduce`.
local function install_chain(id, operators)
  local split = find_split(operators)
  local push, index, state = compile_segment(operators, weir.is_merging and split or 1, #operators)
  before_write(pushes, id)
  before_write(chains, id)
  pushes[id], chains[id] = push, { operators, split, index, state }
  return push
end

local function open_chain(id)
  local operators = build_operators()
  for index = 1, #operators do watch(operators[index].f) end
  return install_chain(id, operators)
end

local function get_chain(id)
  if not chains[id] then open_chain(id) end
  return chains[id]
end

-- A partial chain has a new accumulator, but the upvalues of its group's chain.
local function open_partial_chain(id)
  local operators, split = unpack(get_chain(id))
  local push, index, state = compile_segment(operators, 1, split)
  partial_pushes[id], partial_chains[id] = push, { operators, split, index, state }
  return push
end

function weir.clear_chains() pushes, chains = {}, {} end
function weir.remove_chain(id) pushes[id], chains[id] = nil, nil end

-- Gives the chain `ids[n]` the id `n`, and drops the other chains.
function weir.retain_chains(ids)
  local old_pushes, old_chains = pushes, chains
  pushes, chains = {}, {}
  for id = 1, #ids do pushes[id], chains[id] = old_pushes[ids[id]], old_chains[ids[id]] end
end

function weir.clear_partial_chains() partial_pushes, partial_chains = {}, {} end

function weir.get_accumulator(id)
  local state = chains[id][4]
  return state[1], state[2] or false
end

function weir.set_accumulator(id, accumulator, is_initialized)
  local state = get_chain(id)[4]
  state[1], state[2] = accumulator, is_initialized
end

local function merge_value(id, value)
  local state = get_chain(id)[4]
  if value == nil then return end
  before_write(state, 1)
  before_write(state, 2)
  pushes[id](value)
end
weir.merge_value = merge_value

-- Returns the output of the first `reduce` of `chain`, if any. This consumes the chain.
local function reduce_chain(chain)
  local operators, split, index, state = unpack(chain)
  return run_remaining(operators, index, split, state[1])[1]
end

function weir.reduce_chain(id) return reduce_chain(get_chain(id)) end
function weir.merge_partial_chain(id) merge_value(id, reduce_chain(partial_chains[id])) end

-- Pushes the records from the cursor's row to `last`, and counts in the cursor those that reach
-- their fold. Each record is a transaction, except in a merging interpreter, whose caller commits.
function weir.push_rows(columns, ids, last)
  local cursor, new_record, is_merging = cursor, new_record, weir.is_merging
  local pushes, create_chain = is_merging and partial_pushes or pushes, is_merging and open_partial_chain or open_chain
  for row = cursor[ROW], last do
    cursor[ROW], cursor[HAS_REACHED_FOLD] = row, false
    local id = ids[row]
    local push = pushes[id] or create_chain(id)
    push(new_record(columns, row))
    if cursor[HAS_REACHED_FOLD] then cursor[FOLDED_COUNT] = cursor[FOLDED_COUNT] + 1 end
    if not is_merging then cursor[LOG_LENGTH] = 0 end
  end
end

-- Returns the list of results of the chain `id`. The caller rolls back the side effects.
function weir.compute_results(id)
  local operators, split, index, state = unpack(get_chain(id))
  local values = run_remaining(operators, index, min(split, #operators), state[1])
  if split >= #operators then return values end
  -- As on Aerospike's client, the remaining operators share no upvalue with the earlier ones.
  operators = build_operators()
  return run_remaining(operators, split, #operators, values[1])
end

function weir.save_snapshot()
  local groups = {}
  for id, chain in next, chains do groups[id] = { ops = chain[1], state = chain[4] } end
  return weir.encode_snapshot { entry = weir.entry, groups = groups }
end

function weir.restore_snapshot(snapshot)
  local root = weir.decode_snapshot(snapshot)
  weir.entry = root.entry
  for id, group in next, root.groups do
    install_chain(id, group.ops)
    weir.set_accumulator(id, group.state[1], group.state[2])
  end
end
