import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/** Takes unsigned tokens, and answers the token "busy" as Amazon MSK answers too many logins in a second. */
public class BusyLogin extends OAuthBearerUnsecuredValidatorCallbackHandler {
    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (callbacks[0] instanceof OAuthBearerValidatorCallback login && login.tokenValue().equals("busy")) {
            throw new SaslAuthenticationException("[74909301]: Too many connects");
        }
        super.handle(callbacks);
    }
}
