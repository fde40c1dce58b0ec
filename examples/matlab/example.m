function example(varargin)
%EXAMPLE  Feedback on an FDD pair and then for moving users, verified on the channel itself.
%   Start the services first. Options are passed to csilink_feedback: example('Rank', 2)

[H_dl, H_ul] = fdd_pair(8, 624);
[W, info] = csilink_feedback(H_dl, H_ul, varargin{:});
fraction = compute_relative_gain(H_dl, W, info.rank);
fprintf('%d bits: SGCS %.3f, and %.3f of the ideal gain\n', ...
    info.bits, mean(info.sgcs(:, 1)), fraction);
assert(fraction > 0.6, 'The fraction of the ideal gain must exceed 0.6, got %.3f.', fraction);

% A report every 5 ms, which the BS uses one period later.
[H_dl, H_ul] = fdd_pair(8, 13, (0:12) * 5e-3);
for ahead = 0:1
    stream = csilink_stream(ahead);
    for period = 1:12
        [W, info] = csilink_feedback(H_dl(:, period, :, :, :), H_ul(:, period, :, :, :), ...
            'Codec', 'pursuit-60', 'SNR', 0, 'Stream', stream, varargin{:});
    end
    fprintf('30 km/h, %d ahead: rank %.1f, CQI %.1f, and %.3f of the ideal gain\n', ahead, ...
        mean(info.rank), mean(info.cqi), ...
        compute_relative_gain(H_dl(:, end, :, :, :), W, info.rank));
end
end

function fraction = compute_relative_gain(H_dl, W, ranks)
% Returns the mean power gain of W, relative to that of the true singular vectors.
[subcarriers, ~, ~, ~, count] = size(H_dl);
fraction = 0;
for sample = 1:count
    for subcarrier = 1:subcarriers
        H = squeeze(H_dl(subcarrier, 1, :, :, sample));
        w = W(:, :, ceil(subcarrier * size(W, 3) / subcarriers), sample).';
        singular_values = svd(H);
        fraction = fraction + norm(H * w, 'fro')^2 / sum(singular_values(1:ranks(sample)).^2);
    end
end
fraction = fraction / (count * subcarriers);
end
