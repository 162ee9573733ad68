// The tasks of envs/tensor/classic.py, with the restarts and time limit of envs/tensor/stepping.py.
#include "vectors.h"

static const double PI = 3.141592653589793;

INLINE double clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

static double wrap(double angle) {
    double turned = fmod(angle + PI, 2 * PI);
    return (turned < 0 ? turned + 2 * PI : turned) - PI;
}

// Each task moves `state` on, and returns whether it is terminal.
static bool cart_pole(double *state, double action, double *reward) {
    const double half_length = 0.5, pole_mass = 0.1, mass = 1.1, lever = half_length * pole_mass / mass;
    double speed = state[1], sine = sin(state[2]), cosine = cos(state[2]), spin = state[3];
    double push = (action - 0.5) * (20 / mass) + lever * spin * spin * sine;
    double spin_rate = (9.8 * sine - cosine * push) / (half_length * 4 / 3 - lever * cosine * cosine);
    state[0] += 0.02 * speed, state[1] += 0.02 * (push - lever * spin_rate * cosine);
    state[2] += 0.02 * spin, state[3] += 0.02 * spin_rate;
    *reward = 1;
    return fabs(state[0]) > 2.4 || fabs(state[2]) > 12 * (PI / 180);
}

static void acrobot_rates(const double *state, const double *earlier, double time, double torque, double *rates) {
    double shoulder = state[0] + time * earlier[0], elbow = state[1] + time * earlier[1];
    double shoulder_spin = state[2] + time * earlier[2], elbow_spin = state[3] + time * earlier[3];
    double sine = sin(elbow), cosine = cos(elbow), inertia = 3.5 + cosine, coupling = 1.25 + 0.5 * cosine;
    double outer_weight = 4.9 * sin(shoulder + elbow), determinant = 1.25 * inertia - coupling * coupling;
    double on_shoulder = sine * elbow_spin * (0.5 * elbow_spin + shoulder_spin) - 14.7 * sin(shoulder) - outer_weight;
    double on_elbow = torque - 0.5 * sine * shoulder_spin * shoulder_spin - outer_weight;
    rates[0] = shoulder_spin, rates[2] = (1.25 * on_shoulder - coupling * on_elbow) / determinant;
    rates[1] = elbow_spin, rates[3] = (inertia * on_elbow - coupling * on_shoulder) / determinant;
}

static bool acrobot(double *state, double action, double *reward) {
    const double times[4] = {0, 0.1, 0.1, 0.2};
    double k[5][4] = {0};
    for (int i = 0; i < 4; i++) acrobot_rates(state, k[i], times[i], action - 1, k[i + 1]);
    for (int i = 0; i < 4; i++) state[i] += 0.2 / 6 * (k[1][i] + 2 * (k[2][i] + k[3][i]) + k[4][i]);
    bool raised = cos(state[0]) + cos(state[0] + state[1]) < -1;
    state[0] = wrap(state[0]), state[2] = clamp(state[2], -4 * PI, 4 * PI);
    state[1] = wrap(state[1]), state[3] = clamp(state[3], -9 * PI, 9 * PI);
    *reward = raised - 1;
    return raised;
}

static bool pendulum(double *state, double action, double *reward, double pull) {
    double torque = clamp(action, -2, 2), angle = wrap(state[0]);
    *reward = -(angle * angle + 0.1 * (state[1] * state[1]) + 0.001 * (torque * torque));
    state[1] = clamp(state[1] + 0.05 * (pull * sin(state[0]) + 3 * torque), -8, 8);
    state[0] += 0.05 * state[1];
    return false;
}

static bool drive(double *state, double thrust, double goal) {
    state[1] = clamp(state[1] + thrust - 0.0025 * cos(3 * state[0]), -0.07, 0.07);
    state[0] = clamp(state[0] + state[1], -1.2, 0.6);
    if (state[0] <= -1.2 && state[1] < 0) state[1] = 0;
    return state[0] >= goal && state[1] >= 0;
}

enum { CART_POLE, ACROBOT, PENDULUM, MOUNTAIN_CAR, MOUNTAIN_CAR_CONTINUOUS };

INLINE bool advance(Size task, double *state, double action, double *reward, double pull) {
    switch (task) {
    case CART_POLE: return cart_pole(state, action, reward);
    case ACROBOT: return acrobot(state, action, reward);
    case PENDULUM: return pendulum(state, action, reward, pull);
    case MOUNTAIN_CAR: *reward = -1; return drive(state, 0.001 * (action - 1), 0.5);
    }
    double throttle = clamp(action, -1, 1);
    bool arrived = drive(state, 0.0015 * throttle, 0.45);
    *reward = 100 * arrived - 0.1 * (throttle * throttle);
    return arrived;
}

// The first `features - variables` variables are angles, which are seen as their cosine and sine.
INLINE void observe(const double *state, Size variables, Size features, float *out) {
    Size i = 0;
    for (; i < features - variables; i++) *out++ = cos(state[i]), *out++ = sin(state[i]);
    for (; i < variables; i++) *out++ = state[i];
}

typedef struct {
    ROWS(const double) state, starts;
    ROWS(const int64_t) age, choices;
    ROWS(const float) forces;
    ROWS(double) next_state;
    ROWS(int64_t) next_age;
    ROWS(float) observations, cut_off;
    ROWS(double) rewards;
    ROWS(bool) terminated, truncated, finished;
    Size variables, runs, envs, features;
    Size task, time_limit;
    double pull;
} Step;

int step_classic(const Step *s) {
    for (Size run = 0; run < s->runs; run++)
        for (Size env = 0; env < s->envs; env++) {
            Size place = run * s->envs + env, age = ROW(s->age, run)[env] + 1;
            double state[4] = {0};
            double action = s->choices.data ? ROW(s->choices, run)[env] : (double)ROW(s->forces, run)[env];
            for (Size i = 0; i < s->variables; i++) state[i] = ROW(s->state, i)[place];
            bool terminated = advance(s->task, state, action, ROW(s->rewards, run) + env, s->pull);
            bool finished = terminated || age >= s->time_limit;
            ROW(s->terminated, run)[env] = terminated, ROW(s->truncated, run)[env] = finished && !terminated;
            ROW(s->finished, run)[env] = finished, ROW(s->next_age, run)[env] = finished ? 0 : age;

            float *cut_off = ROW(s->cut_off, run) + env * s->features;
            float *seen = ROW(s->observations, run) + env * s->features;
            observe(state, s->variables, s->features, cut_off);
            for (Size i = 0; i < s->variables; i++)
                ROW(s->next_state, i)[place] = state[i] = finished ? ROW(s->starts, i)[place] : state[i];
            if (finished)
                observe(state, s->variables, s->features, seen);
            else
                memcpy(seen, cut_off, 4 * s->features);
        }
    return DONE;
}
