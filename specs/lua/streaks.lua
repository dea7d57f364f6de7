-- This fold depends on record order, so it has no `reduce` and cannot be `parallel`.
function longest_streak(stream)
  local function step(streak, result)
    streak.current = result.position == 1 and streak.current + 1 or 0
    streak.longest = math.max(streak.longest, streak.current)
    return streak
  end

  local function has_won(streak) return streak.longest > 0 end

  return stream:aggregate(map { current = 0, longest = 0 }, step):filter(has_won)
end
