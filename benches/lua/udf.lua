-- Calls, tokens and cost by site, for calls of at least `min_tokens` tokens.
function by_site(stream, min_tokens)
  local function is_large(rec) return rec.tokens >= min_tokens end
  local function pick(rec) return map { site = rec.site, tokens = rec.tokens, cost = rec.cost } end

  local function add(sites, call)
    local site = sites[call.site]
    if site == nil then
      site = map { calls = 0, tokens = 0, cents = 0 }
      sites[call.site] = site
    end
    site.calls, site.tokens, site.cents = site.calls + 1, site.tokens + call.tokens, site.cents + math.floor(call.cost * 100)
    return sites
  end

  local function merge(a, b)
    return map.merge(a, b, function(x, y) return map.merge(x, y, math.sum) end)
  end

  return stream:filter(is_large):map(pick):aggregate(map(), add):reduce(merge)
end
