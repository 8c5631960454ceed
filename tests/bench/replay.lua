-- Has wrk send the requests of a file in turn. Each is one line, in which a tab stands for CRLF.
local requests, at = {}, 0

function init(args)
  for line in io.lines(args[1]) do requests[#requests + 1] = line:gsub("\t", "\r\n") end
end

function request()
  at = at % #requests + 1
  return requests[at]
end
