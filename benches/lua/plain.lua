-- The logic of udf.lua with plain tables and no stream, for lua5.4 and LuaJIT: `lua plain.lua FILE MIN_TOKENS`.
local cjson = require "cjson"
local decode, min_tokens, sites = cjson.decode, tonumber(arg[2]), {}

local function is_large(rec) return rec.tokens >= min_tokens end
local function pick(rec) return { site = rec.site, tokens = rec.tokens, cost = rec.cost } end

local function add(sites, call)
  local site = sites[call.site]
  if site == nil then
    site = { calls = 0, tokens = 0, cents = 0 }
    sites[call.site] = site
  end
  site.calls, site.tokens, site.cents = site.calls + 1, site.tokens + call.tokens, site.cents + math.floor(call.cost * 100)
  return sites
end

for line in io.lines(arg[1]) do
  local rec = decode(line)
  if is_large(rec) then sites = add(sites, pick(rec)) end
end
print(cjson.encode { value = sites })
