function stream = csilink_stream(ahead)
%CSILINK_STREAM  A sequence of reports, in which each sample index is one user.
%   stream = csilink_stream(1);
%   W = csilink_feedback(H_dl, [], 'Codec', 'pursuit-60', 'Stream', stream)  % at each period
%
%   The UE reports the channel that it predicts AHEAD periods from now; by default, 0. The first
%   report opens the stream, and the services evict it after an idle timeout.

if nargin == 0
    ahead = 0;
end
% The id avoids rand: two runs may share its seed, and a draw would change your simulation's state.
id = '';
for index = 1:3
    name = regexprep(tempname, '[^a-zA-Z0-9]', '');
    id = [id name(end - 5:end)];
end
stream = struct('id', id, 'ahead', ahead);
end
