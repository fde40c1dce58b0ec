function [W, info] = csilink_feedback(H_dl, H_ul, varargin)
%CSILINK_FEEDBACK  Precoders from running csilink services, over HTTP.
%   [W, info] = csilink_feedback(H_dl, H_ul, 'Codec', 'pathcode-24')
%
%   H_dl  [subcarrier, symbol, ue_antenna, bs_antenna, sample], as the 5G Toolbox returns it.
%   H_ul  [subcarrier, symbol, bs_antenna, ue_antenna, sample], never conjugated; or [] for a
%         codec that needs no uplink. The first symbol of each link is used. Of a sample
%         with over 200,000 values, every second to twelfth subcarrier is sent.
%   W     [layer, bs_antenna, subband, sample]. The effective channel is H * W.'
%   info  For each sample: sgcs (a column for each layer), status (0 if served), rank, lengths
%         (its report's bits) and cqi (NaN without 'SNR'). Also bits, of the longest report;
%         and tdd, which is true if the uplink is a copy of the downlink.
%
%   Options: 'Codec' ('pathcode-24'); 'Cell' ('ula32', another preset or JSON); 'Rank' (1
%   to 4, or 'auto'); 'SNR' (in dB before beamforming, one value or one a sample, for the CQI
%   and for 'auto'); 'Stream' (from csilink_stream); 'Lost' (in a stream, true for each sample
%   whose report is lost); 'UE' and 'BS' (their HTTP addresses); 'Check' (true). Check
%   validates the first 64 samples of a large call, and every 64 buffered from small calls. It
%   raises the likely cause if downlink and uplink do not match. "clear csilink_feedback" empties
%   the buffer.
%
%   What is dropped or assumed in reading the channels is a warning, csilink:layout. Each text is
%   given once, until "clear csilink_feedback".
%
%   On the precoded CSI-RS of a fetype2 codec, the UE measures the middle subcarrier of each
%   subband, and sgcs is NaN.

parser = inputParser;
parser.addParameter('Codec', 'pathcode-24');
parser.addParameter('Cell', 'ula32');
parser.addParameter('Rank', 1);
parser.addParameter('SNR', []);
parser.addParameter('Stream', []);
parser.addParameter('Lost', false);
parser.addParameter('UE', 'http://127.0.0.1:8001');
parser.addParameter('BS', 'http://127.0.0.1:8002');
parser.addParameter('Check', true);
parser.parse(varargin{:});
options = parser.Results;
cell_field = sprintf('"cell":%s', jsonencode(options.Cell));
codec_field = encode_field('codec', options.Codec);
rank_field = encode_field('rank', options.Rank);
common_fields = [cell_field ',"layout":"matlab","order":"F"'];

description = post_request(options.UE, 'describe', [cell_field codec_field rank_field]);
codec = description.codecs;
if ~codec.uses_uplink
    H_ul = [];
end

H_dl = decimate_channel(H_dl);
count = size(H_dl, 5);
snr_db = expand_option(options.SNR, count, 'SNR');
lost = expand_option(options.Lost, count, 'Lost');
if any(lost) && isempty(options.Stream)
    error('csilink:stream', 'Lost needs a Stream');
end
unknown = NaN(count, 1);
info = struct('sgcs', NaN(count, codec.layers), 'status', unknown, 'rank', unknown, ...
    'lengths', unknown, 'cqi', unknown, 'bits', codec.bits, 'tdd', false);
if ~isempty(H_ul)
    H_ul = decimate_channel(H_ul);
    if size(H_ul, 5) ~= count
        error('csilink:samples', 'H_ul must have %d samples, as H_dl has, got %d', ...
            count, size(H_ul, 5));
    end
    info.tdd = isequal(H_dl, permute(H_ul, [1 2 4 3 5]));
end

% A request is limited to 8 MiB, and so is a response, which has up to 19 subbands.
response_values = 19 * size(H_dl, 4) * max(codec.layers, codec.pilot_ports);
values_per_sample = max([numel(H_dl) / count, numel(H_ul) / count, response_values]);
chunk_size = min(512, max(1, floor(2e5 / values_per_sample)));
W = [];
for first = 1:chunk_size:count
    chunk = first:min(first + chunk_size - 1, count);
    report = [common_fields codec_field rank_field encode_field('tdd', info.tdd)];
    measured = H_dl(:, :, :, :, chunk);
    if ~isempty(H_ul)
        uplink = [common_fields codec_field ',"uplink":' encode_tensor(H_ul(:, :, :, :, chunk))];
        sounding = post_request(options.BS, 'sound', uplink);
        report = [report encode_field('sounding_id', sounding.sounding_id)];
        if codec.pilot_ports
            measured = apply_pilots(measured, decode_tensor(sounding.pilots), options.Cell);
        end
    end
    if ~isempty(snr_db)
        report = [report encode_field('snr_db', snr_db(chunk))];
    end
    if ~isempty(options.Stream)
        % Each chunk of the batch is a stream of its own. An id is 16 bytes in base64.
        stream = options.Stream;
        stream.id = sprintf('%s%03xA==', stream.id, (first - 1) / chunk_size);
        stream.lost = find(lost(chunk)) - 1;
        report = [report encode_field('stream', stream)];
    end
    response = post_request(options.UE, 'report', [report ',"downlink":' encode_tensor(measured)]);
    W = cat(4, W, decode_tensor(response.precoder));
    info.status(chunk) = response.status;
    info.rank(chunk) = response.rank;
    info.lengths(chunk) = response.lengths;
    if ~isempty(snr_db)
        info.cqi(chunk) = response.cqi;
    end
    if ~isempty(response.sgcs)
        info.sgcs(chunk, :) = reshape(response.sgcs, codec.layers, []).';
    end
end
if options.Check && ~isempty(H_ul)
    info.tdd = validate_input(H_dl, H_ul, size(W, 3), options.UE, common_fields) || info.tdd;
end
end

function values = expand_option(values, count, option)
% Repeats a scalar option for each sample.
if ~any(numel(values) == [0 1 count])
    error('csilink:samples', '%s must have 1 or %d values, got %d', option, count, numel(values));
end
if isscalar(values)
    values = repmat(values, count, 1);
end
end

function measured = apply_pilots(H, pilots, cell_option)
% Returns [sample, subband, ue_antenna, pilot_port], of the channel scaled to a mean gain of 1.
[count, subbands, ports, pilot_ports] = size(pilots);
if size(H, 1) ~= subbands && (isstruct(cell_option) || any(cell_option == '{'))
    error('csilink:pilots', ['The subbands of a cell of your own may differ in size. For a ' ...
        'codec with pilot ports, give H_dl one subcarrier from the middle of each of the %d.'], ...
        subbands);
end
H = select_middle_subcarriers(H, subbands);
measured = zeros(count, subbands, size(H, 3), pilot_ports);
for sample = 1:count
    h = H(:, :, :, :, sample);
    h = h / max(norm(h(:)) / sqrt(numel(h)), realmin(class(h)));
    for subband = 1:subbands
        measured(sample, subband, :, :) = reshape(h(subband, :, :, :), [], ports) ...
            * reshape(pilots(sample, subband, :, :), ports, []);
    end
end
end

function H = select_middle_subcarriers(H, subbands)
% Keeps the middle subcarrier of each subband.
H = H(ceil(((1:subbands) - 0.5) * size(H, 1) / subbands), :, :, :, :);
end

function H = decimate_channel(H)
% Keeps the first symbol. Of a sample too large for one request, keeps only some subcarriers.
if size(H, 2) > 1
    warn_once(sprintf('only the first of the %d symbols is used', size(H, 2)));
end
steps = [1 2 3 4 6 12];
fits = numel(H(:, 1, :, :, 1)) ./ steps <= 2e5 & mod(size(H, 1), steps) == 0;
step = max([1 steps(find(fits, 1))]);
H = H(ceil(step / 2):step:end, 1, :, :, :);
end

function tdd = validate_input(H_dl, H_ul, subbands, address, common_fields)
% Buffers one subcarrier per subband, and validates every 64 samples. A large call is validated
% on its own.
persistent pending
key = sprintf('%s %d %d', common_fields, size(H_dl, 3), size(H_ul, 4));
count = size(H_dl, 5);
if isempty(pending) || ~strcmp(pending.key, key) || count >= 64
    pending = struct('key', key, 'dl', [], 'ul', [], 'tdd', false);
end
capacity = 64;
if ~isempty(pending.dl)
    capacity = capacity - size(pending.dl, 5);
end
samples = 1:min(count, capacity);
downlink = select_middle_subcarriers(H_dl(:, :, :, :, samples), subbands);
uplink = select_middle_subcarriers(H_ul(:, :, :, :, samples), subbands);
% Two UE antennas are sent if they fit in one request, and otherwise one.
antennas = 1;
if subbands * size(H_dl, 4) < 800
    antennas = 2;
end
pending.dl = cat(5, pending.dl, downlink(:, :, 1:min(end, antennas), :, :));
pending.ul = cat(5, pending.ul, uplink(:, :, :, 1:min(end, antennas), :));
if size(pending.dl, 5) == 64
    body = [common_fields ',"downlink":' encode_tensor(pending.dl) ...
        ',"uplink":' encode_tensor(pending.ul)];
    [pending.dl, pending.ul] = deal([]);
    result = post_request(address, 'check', body);
    if ~isempty(result.cause)
        error('csilink:check', '%s', result.cause);
    end
    pending.tdd = result.tdd;
end
tdd = pending.tdd;
end

function text = encode_tensor(H)
% Formats a complex array as a JSON tensor, with null for each non-finite value.
format_values = @(values) regexprep(sprintf('%.8g,', values), {'-?Inf|NaN', ',$'}, {'null', ''});
text = sprintf('{"shape":%s,"real":[%s],"imag":[%s]}', ...
    jsonencode(size(H)), format_values(real(H)), format_values(imag(H)));
end

function H = decode_tensor(message)
H = reshape(complex(message.real, message.imag), message.shape(:).');
end

function text = encode_field(name, value)
text = sprintf(',"%s":%s', name, jsonencode(value));
end

function response = post_request(address, call, fields)
% A form is the only body type that MATLAB's webwrite and Octave's both send.
url = sprintf('%s/v1/%s', address, call);
response = webwrite(url, 'request', ['{' fields '}'], weboptions('Timeout', 60));
if ~isstruct(response)
    response = jsondecode(response);
end
if isfield(response, 'error')
    error(['csilink:' response.code], '%s', response.error);
end
if isfield(response, 'warnings') && ~isempty(response.warnings)
    cellfun(@warn_once, response.warnings);
end
end

function warn_once(message)
% A simulation's loop would otherwise repeat each warning in every call.
persistent issued_messages
if ~any(strcmp(message, issued_messages))
    issued_messages{end + 1} = message;
    warning('csilink:layout', '%s', message);
end
end
