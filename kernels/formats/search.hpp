// Encoders that search for each group's scale and minimum: the K-quants, and the formats of 32
// values when columns differ in importance.
//
// A trial rounds a group to codes from one start, and fits a scale and a minimum to those codes by
// weighted least squares. The best fits set the block's units. Then every trial is fitted again in
// whole units, so that the errors compared are those of numbers that can be stored, and the last
// trials start a unit away from the best.
//
// Every step is a loop over the groups of a tile, with the sums inside a group in one fixed order.
// A CPU makes vector lanes of that loop and a GPU makes threads, and both get the same bits.
#pragma once

#include "search_formats.hpp"

namespace quant::search {

// No format holds a group with such a sum of squares, and below it no sum here overflows.
constexpr float hopeless = 0x1p80f;

// A `Team` gives this thread's share of a loop as first() and `step`, and meets in sync().
#define QUANT_EACH(g, count) for (int g = team.first(); g < (count); g += Team::step)

template <class Block, int Groups, int Padding = 0> class Tile {
    using Starts = typename Block::Starts;
    static constexpr int trials = Starts::trials;
    static constexpr bool has_minimum = Block::has_minimum, has_units = Block::multiples != 0;

  public:
    static constexpr int size = Block::size, per_block = Block::groups;
    static constexpr int blocks = Groups / per_block, values = Groups * size;

    // Element j of group g, and its column's importance. The caller fills them.
    float x[size][Groups + Padding], weight[size][Groups + Padding];

    // Finds codes from `lowest` to `highest`.
    template <class Team>
    QUANT_SHARED void search(Team team, int lowest, int highest, bool has_importance) {
        if (team.first() == 0) low = static_cast<float>(lowest), high = static_cast<float>(highest);
        QUANT_EACH(g, Groups) measure(g);
        QUANT_EACH(g, Groups) weigh(g, has_importance ? 0.0f : Block::emphasis);
        team.sync();
        QUANT_NOT_UNROLLED
        for (int i = 0; i < trials + Starts::steps; ++i) {
            if constexpr (has_units)
                if (i == trials) refit_in_units(team);
            Start start = Starts::at(i);
            Sums &found = sums[has_units && i < trials ? i : 0];
            if (i < trials) {
                QUANT_EACH(g, Groups) aim_at_extremes(g, start);
            } else {
                QUANT_EACH(g, Groups) aim_near_best(g, start);
            }
            QUANT_EACH(g, Groups) try_out(g, found);
            if (has_units && i >= trials) {
                QUANT_EACH(g, Groups) fit<true>(g, found);
            } else {
                QUANT_EACH(g, Groups) fit<false>(g, found);
            }
        }
        QUANT_EACH(g, Groups) round_to_codes(g);
        team.sync();
    }

    template <class Format> QUANT_SHARED void write(int b, uint8_t *block) const {
        int first = b * per_block;
        Units units = {scale_unit[first], offset_unit[first], true};
        for (int g = first; g < first + per_block; ++g) units.is_finite &= squares[g] < hopeless;
        auto four_codes = [&](int i) { return codes[i % size / 4][first + i / size]; };
        Coding<Format>::write(block, units, scale + first, offset + first, four_codes);
    }

  private:
    // A value is scale * code + offset. With a minimum, x and the offsets are kept less `base`, the
    // group's least value, which keeps the sums small.
    struct Sums {
        float q[has_minimum ? Groups : 1], qq[Groups], qx[Groups];
    } sums[has_units ? trials : 1];
    float base[Groups], extent[Groups], squares[Groups], sum_w[Groups], sum_wx[Groups];
    float scale_unit[Groups], offset_unit[Groups], trial_scale[Groups], trial_offset[Groups];
    float scale[Groups], offset[Groups], error[Groups]; // the best so far
    float low, high;
    uint32_t codes[size / 4][Groups];

    QUANT_SHARED void measure(int g) {
        float least = x[0][g], most = least, sum = 0;
        QUANT_UNROLLED
        for (int j = 0; j < size; ++j)
            least = lesser(least, x[j][g]), most = greater(most, x[j][g]), sum += x[j][g] * x[j][g];
        if (has_minimum && has_units) least = lesser(least, 0.0f); // such offsets are not positive
        base[g] = has_minimum ? least : 0;
        extent[g] = has_minimum ? most - least : most > -least ? most : least;
        squares[g] = sum, scale_unit[g] = offset_unit[g] = 0;
    }

    // Importance counts only within a group. NaN, or too little of it, becomes the floor.
    QUANT_SHARED void weigh(int g, float emphasis) {
        float largest = 0x1p-127f, total = 0, moment = 0;
        QUANT_UNROLLED
        for (int j = 0; j < size; ++j) largest = greater(weight[j][g], largest);
        float factor = 1 / largest;
        emphasis /= greater(sqrtf(squares[g] / size), 0x1p-60f);
        QUANT_UNROLLED
        for (int j = 0; j < size; ++j) {
            float w = greater(weight[j][g] * factor, 0x1p-20f);
            if (Block::emphasis) w *= 1 + fabsf(x[j][g]) * emphasis;
            weight[j][g] = w;
            if constexpr (has_minimum) total += w, moment += w * (x[j][g] -= base[g]);
        }
        sum_w[g] = total, sum_wx[g] = moment;
        scale[g] = offset[g] = 0, error[g] = INFINITY;
    }

    QUANT_SHARED void aim_at_extremes(int g, Start start) {
        float end = has_minimum || start.bottom > 0 ? high : low;
        float levels = end + start.top - (has_minimum ? start.bottom : 0);
        trial_scale[g] = extent[g] * (1 / levels);
        trial_offset[g] = -trial_scale[g] * start.bottom;
    }

    QUANT_SHARED void aim_near_best(int g, Start step) {
        trial_scale[g] = scale[g] + step.top * scale_unit[g];
        trial_offset[g] = offset[g] + step.bottom * offset_unit[g];
    }

    // NaN gives `least`.
    QUANT_SHARED static float nearest(float value, float least, float most) {
        return rintf(lesser(greater(value, least), most));
    }

    QUANT_SHARED float code(float value, float factor, float shift) const {
        return nearest(has_minimum ? value * factor + shift : value * factor, low, high);
    }

    QUANT_SHARED void try_out(int g, Sums &found) {
        float factor = reciprocal_or_zero(trial_scale[g]), shift = -trial_offset[g] * factor;
        float sum_q = 0, sum_qq = 0, sum_qx = 0;
        QUANT_UNROLLED
        for (int j = 0; j < size; ++j) {
            float q = code(x[j][g], factor, shift), wq = weight[j][g] * q;
            sum_q += wq, sum_qq += wq * q, sum_qx += wq * x[j][g];
        }
        if constexpr (has_minimum) found.q[g] = sum_q;
        found.qq[g] = sum_qq, found.qx[g] = sum_qx;
    }

    // These give the nearest that the format allows: in whole units, or else of the right sign.
    template <bool Whole> QUANT_SHARED float allowed_scale(int g, float value) const {
        constexpr float least = has_minimum ? 0 : -Block::multiples;
        if (Whole) return scale_unit[g] * nearest(value / scale_unit[g], least, Block::multiples);
        return value;
    }
    template <bool Whole> QUANT_SHARED float allowed_offset(int g, float value) const {
        if (!Whole) return has_units ? lesser(value, -base[g]) : value;
        float multiple = nearest(-(value + base[g]) / offset_unit[g], 0, Block::multiples);
        return -(multiple * offset_unit[g] + base[g]);
    }

    // The errors leave out the sum of w * x * x, which is the same for every trial.
    template <bool Whole> QUANT_SHARED void fit(int g, const Sums &found) {
        float qq = found.qq[g], qx = found.qx[g], s, o = 0, e;
        if constexpr (has_minimum) {
            float q = found.q[g], w = sum_w[g], wx = sum_wx[g], spread = qq * w - q * q;
            s = allowed_scale<Whole>(g, spread > 0 ? (qx * w - q * wx) / spread : 0);
            o = allowed_offset<Whole>(g, (wx - s * q) / w);
            s = allowed_scale<Whole>(g, qq > 0 ? (qx - o * q) / qq : 0);
            e = s * (s * qq + 2 * (o * q - qx)) + o * (o * w - 2 * wx);
        } else {
            s = allowed_scale<Whole>(g, qq > 0 ? qx / qq : 0);
            e = s * (s * qq - 2 * qx);
        }
        bool is_better = e < error[g];
        scale[g] = is_better ? s : scale[g], offset[g] = is_better ? o : offset[g];
        error[g] = is_better ? e : error[g];
    }

    // Subnormals are coarse, so there it rounds up, lest the largest multiple fall short.
    QUANT_SHARED static float as_unit(float largest) {
        float exact = largest / Block::multiples;
        float16 half = narrow<float16>(exact);
        return widen(float16::from_bits(half.bits + (widen(half) < 0.998f * exact)));
    }

    QUANT_SHARED void choose_units(int b) {
        float widest = 0, deepest = 0;
        for (int g = b * per_block; g < (b + 1) * per_block; ++g) {
            widest = greater(fabsf(scale[g]), widest);
            deepest = greater(-(offset[g] + base[g]), deepest);
        }
        widest = as_unit(widest), deepest = as_unit(deepest);
        for (int g = b * per_block; g < (b + 1) * per_block; ++g)
            scale_unit[g] = widest, offset_unit[g] = deepest, error[g] = INFINITY;
    }

    template <class Team> QUANT_SHARED void refit_in_units(Team team) {
        team.sync();
        QUANT_EACH(b, blocks) choose_units(b);
        team.sync();
        QUANT_NOT_UNROLLED
        for (int i = 0; i < trials; ++i) QUANT_EACH(g, Groups) fit<true>(g, sums[i]);
    }

    // Leaves the scale and the offset as they are stored.
    QUANT_SHARED void round_to_codes(int g) {
        float factor = reciprocal_or_zero(scale[g]), shift = -offset[g] * factor;
        QUANT_UNROLLED
        for (int j = 0; j < size; j += 4) {
            uint32_t four = 0;
            QUANT_UNROLLED
            for (int i = 0; i < 4; ++i)
                four |= static_cast<int>(code(x[j + i][g], factor, shift) - low) << 8 * i;
            codes[j / 4][g] = four;
        }
        offset[g] += base[g];
        if constexpr (has_units) {
            scale[g] = rintf(scale[g] * reciprocal_or_zero(scale_unit[g]));
            offset[g] = rintf(-offset[g] * reciprocal_or_zero(offset_unit[g]));
        }
    }
};

#undef QUANT_EACH

} // namespace quant::search
