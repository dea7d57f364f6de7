local function at_least(youngest)
  return function(rec) return rec.age ~= nil and rec.age >= youngest end
end

local function city(rec) return rec.city end

local function count(counts, name)
  counts[name] = (counts[name] or 0) + 1
  return counts
end

local function merge(a, b) return map.merge(a, b, math.sum) end

function count_by_city(stream, youngest)
  return stream:filter(at_least(youngest)):map(city):aggregate(map(), count):reduce(merge)
end
