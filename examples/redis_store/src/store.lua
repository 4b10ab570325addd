-- Each operation is one run of this script, which Redis makes atomic. Times are microseconds on the server's clock.
local id = ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local function key(kind, of) return 'callspec:' .. kind .. ':' .. of end
-- The length keeps ("ab", "c") apart from ("a", "bc").
local function log_key(kind, of, log) return key(kind, #of .. ':' .. of .. log) end
local function whole(number) return string.format('%.0f', number) end

local function holder(of)
  local lease = redis.call('HMGET', key('lease', of), 'token', 'expires')
  return lease[1], lease[1] and tonumber(lease[2]) > now
end

local function lease(token, ttl)
  redis.call('HSET', key('lease', id), 'token', token, 'expires', whole(now + ttl))
  -- An expired lease still fences, so it outlives its time; a day later its holder is surely gone.
  redis.call('EXPIRE', key('lease', id), whole(ttl / 1e6 + 86400))
end

local function session(of)
  local fields = redis.call('HMGET', key('session', of), 'id', 'owner', 'metadata', 'incarnation', 'writes', 'updated')
  return fields[1] and fields
end

local function remove(log, entries)
  for _, entry in ipairs(entries) do
    redis.call('ZREM', log_key('order', id, log), entry)
    redis.call('HDEL', log_key('data', id, log), entry)
  end
  if redis.call('EXISTS', log_key('order', id, log)) == 0 then redis.call('SREM', key('logs', id), log) end
end

local function put(log, entry, data)
  local last = redis.call('ZRANGE', log_key('order', id, log), -1, -1, 'WITHSCORES')
  redis.call('ZADD', log_key('order', id, log), 'NX', (last[2] or 0) + 1, entry)
  redis.call('HSET', log_key('data', id, log), entry, data)
  redis.call('SADD', key('logs', id), log)
end

local operations = {}

function operations.acquire(token, ttl)
  local current, is_live = holder(id)
  if is_live and current ~= token then return redis.error_reply('BUSYSESSION refused') end
  lease(token, ttl)
  return session(id)
end

function operations.renew(token, ttl)
  if holder(id) ~= token then return redis.error_reply('LEASELOST refused') end
  lease(token, ttl)
end

function operations.release(token)
  if holder(id) == token then redis.call('DEL', key('lease', id)) end
end

-- An optional text starts with '+'. Each change takes four arguments after these.
function operations.write(token, release, expected, incarnation, owner, metadata)
  local found = session(id)
  if token ~= '' and holder(id) ~= token then return redis.error_reply('LEASELOST refused') end
  if expected ~= 'any' and expected ~= (found and found[4] .. ' ' .. found[5] or 'absent') then
    return redis.error_reply('CONFLICT refused')
  end
  if not found then
    redis.call('HSET', key('session', id), 'id', id, 'metadata', '', 'incarnation', incarnation)
    redis.call('ZADD', key('ids', ''), 0, id)
    if owner ~= '' then
      redis.call('HSET', key('session', id), 'owner', owner:sub(2))
      redis.call('ZADD', key('ids', owner), 0, id)
    end
  end
  if metadata ~= '' then redis.call('HSET', key('session', id), 'metadata', metadata:sub(2)) end
  redis.call('HINCRBY', key('session', id), 'writes', 1)
  redis.call('HSET', key('session', id), 'updated', whole(now))
  for at = 9, #ARGV, 4 do
    local change, log, entry, data = unpack(ARGV, at, at + 3)
    if change == 'put' then put(log, entry, data) end
    if change == 'remove' then remove(log, { entry }) end
    if change == 'cut' then remove(log, redis.call('ZRANGEBYSCORE', log_key('order', id, log), '(' .. entry, '+inf')) end
  end
  if release == '1' then operations.release(token) end
  return redis.call('HMGET', key('session', id), 'incarnation', 'writes')
end

function operations.session() return session(id) end

function operations.read(log, how, from, limit)
  local order, keys, entries = log_key('order', id, log), { from }, {}
  if how == 'after' then keys = redis.call('ZRANGEBYSCORE', order, '(' .. from, '+inf', 'LIMIT', 0, limit) end
  if how == 'before' then keys = redis.call('ZREVRANGEBYSCORE', order, '(' .. from, '-inf', 'LIMIT', 0, limit) end
  for _, entry in ipairs(keys) do
    local data = redis.call('HGET', log_key('data', id, log), entry)
    if data then table.insert(entries, { redis.call('ZSCORE', order, entry), entry, data }) end
  end
  return entries
end

function operations.logs() return redis.call('SMEMBERS', key('logs', id)) end

function operations.list(owner, low, high, descending, limit)
  local command, from, to = 'ZRANGEBYLEX', '[' .. low, '(' .. high
  if descending == '1' then command, from, to = 'ZREVRANGEBYLEX', to, from end
  local page = redis.call(command, key('ids', owner), from, to, 'LIMIT', 0, limit)
  for at, listed in ipairs(page) do page[at] = session(listed) end
  return page
end

function operations.delete()
  local found = session(id)
  for _, log in ipairs(operations.logs()) do redis.call('DEL', log_key('order', id, log), log_key('data', id, log)) end
  redis.call('DEL', key('lease', id), key('logs', id), key('session', id))
  if found and found[2] then redis.call('ZREM', key('ids', '+' .. found[2]), id) end
  return redis.call('ZREM', key('ids', ''), id)
end

function operations.delete_if_idle(idle)
  local found, _, is_leased = session(id), holder(id)
  return found and not is_leased and now - found[6] >= tonumber(idle) and operations.delete() or 0
end

return operations[ARGV[1]](unpack(ARGV, 3, math.min(#ARGV, 8)))
