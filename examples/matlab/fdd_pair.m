function [H_dl, H_ul] = fdd_pair(count, subcarriers, times)
%FDD_PAIR  Four paths to a ULA of 32 antennas, at 2.60 GHz down and 2.48 GHz up.
%   Downlink and uplink share the paths and the physical arrays. Each has its own path phases.
%   With TIMES in seconds, the UEs move at 30 km/h, and the symbol axis holds those times.

if nargin < 3
    times = 0;
end
frequency = ((0:subcarriers - 1).' - subcarriers / 2) * 9.36e6 / subcarriers;
H_dl = zeros(subcarriers, numel(times), 2, 32, count);
H_ul = zeros(subcarriers, numel(times), 32, 2, count);
for sample = 1:count
    for amplitude = 1e-6 * [1 0.7 0.4 0.2]
        frequency_response = amplitude * exp(-2j * pi * frequency * 400e-9 * rand);
        arrival = 2 * pi * rand;
        displacement = times(:).' * 30 / 3.6 / (3e8 / 2.60e9) * cos(arrival);  % In wavelengths.
        ue_phase = reshape(0:1, 1, 1, []) * sin(arrival) + 2 * displacement;
        bs_phase = reshape(0:31, 1, 1, 1, []) * sin(2 * rand - 1);
        draw_path = @(ratio) frequency_response ...
            .* exp(1j * pi * (ratio * (ue_phase + bs_phase) + 2 * rand));
        H_dl(:, :, :, :, sample) = H_dl(:, :, :, :, sample) + draw_path(1);
        H_ul(:, :, :, :, sample) = H_ul(:, :, :, :, sample) ...
            + permute(draw_path(2.48 / 2.60), [1 2 4 3]);
    end
end
end
